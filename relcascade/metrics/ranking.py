"""NDCG and the other ranking metrics at one cut-off, each as a mean over a group's searches."""

import numpy as np
import pandas as pd

from relcascade.config.running import Metrics
from relcascade.metrics.dcg import grade_gains, total_discount
from relcascade.metrics.ideal import Judgments
from relcascade.metrics.lists import Lists, ratio, running_sum
from relcascade.scale import Scale

# A difference in DCG below this is rounding error.
ROUNDING = 1e-9
# A list with a smaller judged share is not compared with another day's: missing labels would look like bad results.
LEAST_JUDGED_SHARE = 0.5


def ranking_metrics(
    lists: Lists, judgments: Judgments, k: int, metrics: Metrics, scale: Scale
) -> dict[str, np.ndarray]:
    """The metric columns of `query_ndcg`, with one element for each group. NaN stands for null."""
    label, query = judgments.label_of_result[lists.row], judgments.query_of_result[lists.first_row]
    in_top = lists.place <= k
    shown = lists.share * in_top
    judged = lists.list_sums(shown * (label >= 0))
    defects = lists.list_sums(shown * judgments.probabilities[:, : metrics.defect_grade + 1].sum(axis=1)[label])
    hits = lists.credit * in_top * (judgments.grade[label] >= metrics.lowest_relevant_grade(scale.size))

    ideal, expected_ideal = judgments.ideal_dcg(k)[query], judgments.expected_ideal_dcg(k)[query]
    dcg = lists.mean(lists.dcg(judgments.gain[label], k))
    dcg = np.where(ideal - dcg < ROUNDING, ideal, dcg)
    expected_dcg = lists.mean(lists.dcg(judgments.expected_gain[label], k))
    zero_result_rate = lists.mean(lists.is_empty.astype(float))
    # Null, not 0: results that nobody has graded must not look like irrelevant ones.
    ungraded = np.where((judgments.ideal[query, 0] < 0) & (zero_result_rate < 1), np.nan, 0)
    return {
        "dcg": dcg,
        "ideal_dcg": ideal,
        "ndcg": ratio(dcg, ideal),
        "expected_ndcg": ratio(expected_dcg, np.where(expected_ideal > ROUNDING, expected_ideal, 0)),
        "judged_share": lists.mean(ratio(judged, lists.list_sums(shown))),
        "scaled_dcg": dcg / (grade_gains(metrics, scale.size)[-1] * total_discount(k, k)),
        "defect_rate": lists.mean(ratio(defects, judged)),
        "zero_result_rate": zero_result_rate,
        "mrr": lists.mean(_reciprocal_ranks(lists, hits)) + ungraded,
        "precision": lists.mean(lists.list_sums(hits)) / k + ungraded,
    }


def _reciprocal_ranks(lists: Lists, hits: np.ndarray) -> np.ndarray:
    """For each list, given each entry's share of relevant results. It is exact where every entry fills its place.

    Where places are shared, the chance of having seen nothing relevant yet is estimated twice: as if places were
    filled independently, and as if products were placed independently. Each estimate ignores one rule (a product
    appears once; a place holds one product) and so tends to be too high. The smaller is used.
    """
    found = np.flatnonzero(hits)
    hits, owner, place = hits[found], lists.list[found], lists.place[found]

    def nothing_yet(exclusive_within: np.ndarray) -> pd.Series:
        left = np.maximum(1 - running_sum(hits, owner, exclusive_within), 0)
        return pd.Series(left / (left + hits)).groupby(owner).cumprod()

    after = np.minimum(nothing_yet(place), nothing_yet(lists.product[found]))
    first_here = after.groupby(owner).shift(fill_value=1) - after
    return np.bincount(owner, first_here / place, len(lists.weight))
