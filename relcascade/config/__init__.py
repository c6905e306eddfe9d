"""The typed contents of `relcascade.toml`. docs/settings.md describes each key."""
