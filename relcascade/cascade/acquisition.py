"""Ranks unlabelled pairs by how much a label would teach the model (active learning)."""

import numpy as np
import pandas as pd


def grade_variance(probabilities: np.ndarray) -> np.ndarray:
    """The model's own estimate of its squared error, which is the error that kappa counts."""
    grades = np.arange(probabilities.shape[1])
    return probabilities @ grades**2 - (probabilities @ grades) ** 2


def spread_over_queries(scores: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """The rows with the highest scores. No query gets a second row until every query has one."""
    place_in_query = pd.Series(-scores).groupby(queries).rank(method="first")
    return np.lexsort((-scores, place_in_query))[:count]


def most_informative(probabilities: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    return spread_over_queries(grade_variance(probabilities), queries, count)
