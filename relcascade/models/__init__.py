"""Fine-tunes the stages' models (finetune.py), and scores (query, product) pairs with them (scorer.py)."""

CARD_FILE = "relcascade.json"
