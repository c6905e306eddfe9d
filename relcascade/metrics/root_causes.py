"""Why a group's lists fall short of the ideal, and which product to blame."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from relcascade.metrics.dcg import discount
from relcascade.metrics.ideal import Judgments
from relcascade.metrics.lists import Lists, ratio
from relcascade.metrics.ranking import ROUNDING
from relcascade.scale import Scale

RANKING_CAUSES = ("misordered", "buried", "missed_retrieval")
_SURE_CHANCE = 2 / 3


class Verdicts(NamedTuple):
    """One element for each group. An index is -1 where there is no such product."""

    columns: dict[str, np.ndarray]  # The columns of `root_causes` that do not describe a product.
    blamed_result: np.ndarray
    blamed_label: np.ndarray
    better_label: np.ndarray


def root_causes(
    lists: Lists, judgments: Judgments, figures: dict[str, np.ndarray], k: int, perfect_dcg: float, scale: Scale
) -> Verdicts:
    """Splits each group's lost NDCG by cause. `figures` are the `ranking_metrics` at the same cut-off."""
    label, query = judgments.label_of_result[lists.row], judgments.query_of_result[lists.first_row]
    gains, served, ideal = judgments.gain[label], figures["dcg"], figures["ideal_dcg"]
    reordered, unburied = (
        lists.mean(lists.reordered_dcg(gains, sizes, gains, k))
        for sizes in (lists.credit * (lists.place <= k), lists.credit)
    )
    losses = np.diff([served, reordered, unburied, ideal], axis=0)
    losses[losses < ROUNDING] = 0

    best_grade = judgments.grade[judgments.ideal[query, 0]]
    has_verdict = (best_grade >= 0) | (figures["zero_result_rate"] == 1)
    nothing_good = has_verdict & (best_grade < scale.middle)
    main_cause = np.where(served < ideal, np.array(RANKING_CAUSES, object)[losses.argmax(axis=0)], None)

    blamed = _blamed_entries(lists, judgments, gains, k)
    blamed_label = np.where(blamed >= 0, label[blamed], -1)
    # A repeat earns nothing, so any product above the lowest grade would be better in its place.
    is_repeat = (blamed >= 0) & (lists.credit[blamed] < ROUNDING)
    better = _better_labels(lists, judgments, blamed, np.where(is_repeat, 0, judgments.gain[blamed_label]), k)
    better[served >= ideal] = -1

    blamed_chances = np.where(is_repeat[:, None], np.eye(scale.size)[0], judgments.probabilities[blamed_label])
    better_is_above = (judgments.probabilities[better][:, 1:] * blamed_chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    chance = np.where((blamed_label >= 0) & (better >= 0), better_is_above, np.nan)
    chance = np.where(nothing_good, judgments.counts[query, math.ceil(scale.middle) - 1, 0], chance)
    columns = {
        "traffic_lost": lists.searches * np.where(nothing_good, 1, 1 - figures["ndcg"]),
        "cause": np.where(nothing_good, "nothing_better_seen", main_cause),
        **{cause: ratio(loss, ideal) for cause, loss in zip(RANKING_CAUSES, losses, strict=True)},
        "nothing_better_seen": np.where(has_verdict, np.maximum(1 - ideal / perfect_dcg, 0), np.nan),
        "verdict_chance": chance,
        "unsure": np.where(np.isnan(chance), (blamed >= 0) & (blamed_label < 0), chance < _SURE_CHANCE),
    }
    return Verdicts(columns, np.where(blamed >= 0, lists.row[blamed], -1), blamed_label, better)


def _largest_of_each(owner: np.ndarray, *scores: np.ndarray) -> np.ndarray:
    """For each `owner` in turn, returns the index of its element with the highest scores. The first wins a tie."""
    order = np.lexsort((*(-score for score in reversed(scores)), owner))
    return order[np.diff(owner[order], prepend=-1) > 0]


def _blamed_entries(lists: Lists, judgments: Judgments, gains: np.ndarray, k: int) -> np.ndarray:
    """The product that loses most against the ideal list, over all the searches, at the entry where it loses most."""
    ideal_place = np.minimum(lists.place, judgments.ideal.shape[1]) - 1
    ideal_gains = judgments.gain[judgments.ideal[judgments.query_of_result[lists.row], ideal_place]]
    loss = lists.weight[lists.list] * (lists.share * ideal_gains - lists.credit * gains) * discount(lists.place, k)
    by_product = pd.Series(loss).groupby([lists.group, lists.product], sort=False).transform("sum").to_numpy()
    worst = _largest_of_each(lists.group, by_product, loss)
    return np.where(by_product[worst] > ROUNDING, worst, -1)


def _better_labels(lists: Lists, judgments: Judgments, blamed: np.ndarray, floor: np.ndarray, k: int) -> np.ndarray:
    """The best product with a gain over `floor` that was not shown above the blamed entry, in that entry's list.

    A list that is short or empty has nothing to blame, but may still lack a product.
    """
    label, query = judgments.label_of_result[lists.row], judgments.query_of_result[lists.first_row]
    shortfall = judgments.ideal_dcg(k)[query][lists.list_group] - lists.dcg(judgments.gain[label], k)
    worst_list = np.where(blamed >= 0, lists.list[blamed], _largest_of_each(lists.list_group, lists.weight * shortfall))
    above = np.where(blamed >= 0, lists.place[blamed], k + 1)
    candidates, rank = judgments.ideal[query, :k], judgments.ideal_rank[label]
    seen = (lists.list == worst_list[lists.group]) & (lists.place < above[lists.group]) & (rank < candidates.shape[1])
    share_above = np.zeros(candidates.shape)
    np.add.at(share_above, (lists.group[seen], rank[seen]), lists.credit[seen])
    eligible = (share_above <= 0.5) & (judgments.gain[candidates] > floor[:, None])
    return np.where(eligible.any(axis=1), candidates[np.arange(len(candidates)), eligible.argmax(axis=1)], -1)
