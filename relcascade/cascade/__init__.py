"""Calibrates the stages' probabilities, routes each pair, and evaluates the result. rules.py has the routing rules."""
