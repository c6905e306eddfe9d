"""The published tables, as transforms from DataFrames to a DataFrame."""
