"""Chooses the pairs whose labels would teach the models most.

It uses no model. On noisy ratings, the pairs that a model is least sure of teach less than random ones do.
"""

import numpy as np
import pandas as pd


def spread_over_queries(queries: pd.Series, labelled: pd.Series, count: int) -> np.ndarray:
    """The positions of `count` rows, each of the query that then has the fewest labels. Ties go to the earlier row.

    `labelled` has the query of each label so far.
    """
    labels_before = queries.map(labelled.value_counts()).fillna(0) + queries.groupby(queries).cumcount()
    return np.argsort(labels_before.to_numpy(), kind="stable")[:count]
