"""Measurements on public data. docs/measurements.md holds their results."""
