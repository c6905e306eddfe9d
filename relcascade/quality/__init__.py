"""The data-quality checks that a run must pass before its day is published."""
