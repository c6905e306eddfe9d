"""Fine-tunes the stages' models (tuning/), and scores (query, product) pairs with them (scorer.py)."""

CARD_FILE = "relcascade.json"
