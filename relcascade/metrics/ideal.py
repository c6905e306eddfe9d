"""Each query's labelled products, and the ideal list that they allow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relcascade.metrics.dcg import discount, total_discount
from relcascade.metrics.lists import QUERY, number_by

# A chance this small no longer shows in a sum of doubles.
_NEGLIGIBLE = 1e-18


class Judgments:
    """The labels that belong to some results, as arrays.

    Each array of labels ends with one more element, which stands for "no label", so that the index -1 can be used.
    """

    def __init__(self, results: pa.Table, labels: pa.Table, gains: np.ndarray, depth: int) -> None:
        pair = [*QUERY, "product_id"]
        keys = pa.concat_tables([results.select(pair), labels.select(pair)], promote_options="permissive")
        queries, pairs, shown = number_by(keys, QUERY), number_by(keys, pair), len(results)
        label_of_pair = np.full(pairs.max() + 1, -1)
        label_of_pair[pairs[shown:]] = np.arange(len(labels))

        # One element for each result.
        self.query_of_result = queries[:shown]
        self.label_of_result = label_of_pair[pairs[:shown]]

        # One element for each label.
        chances = pc.list_flatten(labels["probabilities"]).to_numpy().reshape(-1, len(gains))
        self.probabilities = np.vstack([chances, np.zeros(len(gains))])
        self.grade = np.append(labels["grade"].to_numpy(), -1)
        self.gain = np.append(gains, 0)[self.grade]
        self.expected_gain = (self.probabilities * gains).sum(axis=1)
        query = queries[shown:]
        order = np.lexsort((-pairs[shown:], -self.expected_gain[:-1], -self.gain[:-1], query))
        self.ideal_rank = np.full(len(labels) + 1, depth)  # Ranks count from 0.
        self.ideal_rank[order] = rank = np.arange(len(labels)) - np.searchsorted(query[order], query[order])

        # One row for each query. `ideal` holds its best labels in order, and then -1.
        self.ideal = np.full((queries.max() + 1, min(depth, rank.max(initial=0) + 2)), -1)
        top = order[rank < depth]
        self.ideal[query[top], self.ideal_rank[top]] = top
        self.counts = self._count_distributions(query, len(gains))
        self._gains = gains

    def _count_distributions(self, query: np.ndarray, grades: int) -> np.ndarray:
        """Element [q, g, n] is the chance that exactly n labels of query q are above grade g, if they err
        independently. Counts that would fill the ideal list are left out."""
        above = self.probabilities[:, :0:-1].cumsum(axis=1)[:, ::-1, None]
        counts = np.zeros((len(self.ideal), grades - 1, self.ideal.shape[1]))
        counts[..., 0] = 1
        rank = self.ideal_rank[:-1]
        by_rank, ends = np.argsort(rank), np.bincount(rank).cumsum()
        for start, end in zip(np.append(0, ends), ends, strict=False):  # Each step adds one label to every query.
            labels = by_rank[start:end]
            before = counts[query[labels]]
            if before.max() < _NEGLIGIBLE:
                break
            raised = before * above[labels]
            before -= raised
            before[..., 1:] += raised[..., :-1]
            counts[query[labels]] = before
        return counts

    def ideal_dcg(self, k: int) -> np.ndarray:
        """Returns each query's ideal DCG@k on the published grades."""
        return (self.gain[self.ideal] * discount(np.arange(self.ideal.shape[1]) + 1, k)).sum(axis=1)

    def expected_ideal_dcg(self, k: int) -> np.ndarray:
        """Returns each query's expected ideal DCG@k, computed exactly from the probabilities.

        Each step up the scale adds its extra gain at the first n places of the ideal list, where n labels reach that
        step. So a step is worth all k places, less those that stay unfilled.
        """
        unfilled = total_discount(k, k) - total_discount(np.arange(self.counts.shape[2]), k)
        return (np.diff(self._gains) * (total_discount(k, k) - (self.counts * unfilled).sum(axis=2))).sum(axis=1)
