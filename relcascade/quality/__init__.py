"""Checks that stand between a run and its publication."""
