"""The `relcascade` command. Heavy libraries are imported inside the command that uses them."""
