"""Compares two rankers, whether their lists come from published days, files or DataFrames."""
