"""The speed and the honesty of `relcascade compare`."""
