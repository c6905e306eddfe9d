"""What each query would gain if its lists were reordered with the help of a feature."""

import numpy as np
import pandas as pd
import pyarrow as pa

from relcascade.metrics.lists import QUERY, Lists, number_results, ratio

# The weights of the feature's rank in a list, against the ranker's. Of two that do equally well, the earlier is taken.
WEIGHTS = (0.0, 0.25, -0.25, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 8.0, -8.0)


def blend_feature(results: pa.Table, k: int) -> pa.Table:
    """One row for each ranker and query, with means over its searches.

    Each result has the feature's `value`, its label's `gain` and `soft_grade`, and its query's `ideal_dcg`. In the
    output, `blended` holds the NDCG that each of the `WEIGHTS` would win, and `shuffled` holds the same with each
    list's values dealt out at random. `agreement` is Spearman's correlation, null where either side is constant.
    """
    lists = Lists(number_results(results))
    value, gain, soft_grade = (results[name].to_numpy()[lists.row] for name in ("value", "gain", "soft_grade"))
    # Moving up a result that was never labelled would count as a loss, whatever it is worth.
    sizes = lists.share * (~np.isnan(soft_grade) | (lists.place <= k))
    earned = gain * np.nan_to_num(ratio(lists.credit, lists.share))
    own_rank, ideal = 1 - _rank(lists, lists.place, sizes), results["ideal_dcg"].to_numpy()[lists.first_row]
    served = lists.mean(lists.reordered_dcg(earned, sizes, own_rank, k))

    def ndcg_won(values: np.ndarray) -> pa.Array:
        rank = _rank(lists, values, sizes)
        won = [
            lists.mean(lists.reordered_dcg(earned, sizes, own_rank + weight * rank, k)) - served for weight in WEIGHTS
        ]
        return pa.array(
            list(np.transpose([ratio(each, ideal) for each in won])), pa.list_(pa.float64()), mask=ideal <= 0
        )

    movable, dealt = np.flatnonzero(sizes), value.copy()
    dealt[movable] = value[movable][np.lexsort((np.random.default_rng(0).random(len(movable)), lists.list[movable]))]
    figures = {
        "results": lists.mean(lists.list_sums(sizes)),
        "covered": lists.mean(lists.list_sums(sizes * ~np.isnan(value))),
        "agreement": lists.mean(_spearman(lists, value, soft_grade, sizes * ~np.isnan(value + soft_grade))),
    }
    return pa.table(
        {name: results[name].take(lists.first_row) for name in ("ranker", *QUERY)}
        | {name: pa.array(values, from_pandas=True) for name, values in figures.items()}
        | {"blended": ndcg_won(value), "shuffled": ndcg_won(dealt)}
    )


def _rank(lists: Lists, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Ranks each value within its list, from 0 to 1. Ties share their mean rank, and a missing value gets 0.5."""
    known, ranks = np.flatnonzero(~np.isnan(values) & (sizes > 0)), np.full(len(values), 0.5)
    ties = pd.Series(sizes[known]).groupby([lists.list[known], values[known]])
    size = ties.sum()
    by_list = size.groupby(level=0)
    ranks[known] = ((by_list.cumsum() - size / 2) / by_list.transform("sum")).to_numpy()[ties.ngroup()]
    return ranks


def _spearman(lists: Lists, first: np.ndarray, second: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    x, y = (_rank(lists, values, sizes) - 0.5 for values in (first, second))
    return ratio(lists.list_sums(sizes * x * y), np.sqrt(lists.list_sums(sizes * x**2) * lists.list_sums(sizes * y**2)))
