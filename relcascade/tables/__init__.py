"""The declarations of relcascade's own tables."""
