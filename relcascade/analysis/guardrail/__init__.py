"""Finds the lowest cut-off on a score that holds the defect rate to a target, and what each cut-off costs."""
