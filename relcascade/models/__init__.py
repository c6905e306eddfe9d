"""Text in, probabilities out."""

CARD_FILE = "relcascade.json"
