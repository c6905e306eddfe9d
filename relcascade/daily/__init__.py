"""The path of one day: extract, score each stage, and publish. `pipeline` runs them in order."""
