"""Tells how one query, or one query and product, got its labels and its figures."""
