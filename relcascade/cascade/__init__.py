"""Probabilities in, decisions out."""
