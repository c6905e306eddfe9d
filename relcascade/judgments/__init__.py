"""Importing human ratings, and choosing the pairs that raters grade in audits and reviews."""
