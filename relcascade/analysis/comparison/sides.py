"""The two sides of a comparison, wherever their lists come from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import pandas as pd
import pyarrow as pa

from relcascade.analysis.queries import Graded
from relcascade.config.running import Metrics
from relcascade.metrics.lists import QUERY
from relcascade.scale import Scale

SIDES = ("first", "second")
OTHER_METRICS = ("expected_ndcg", "scaled_dcg", "mrr", "precision", "defect_rate", "zero_result_rate", "judged_share")
MEASURED = ["ranker", *QUERY, "query", "impressions", "dcg", "ideal_dcg", *OTHER_METRICS]


@dataclass(frozen=True)
class Sides:
    """Days are numbered from 0 here. Given one ranker twice, the sides are that ranker on day 0 and on day 1."""

    names: tuple[str, str]
    rankers: tuple[str, str]
    days: Sequence[date]  # Files have no dates, and count as day 0.
    release: str
    metrics: Metrics  # It has one cut-off.
    scale: Scale
    identity: str  # A sheet may correct only the comparison that it was drawn for, whichever side comes first.
    # Yields the `MEASURED` columns of `query_ndcg` with `day`, and any audit's, in parts that hold whole queries.
    measured: Callable[[], Iterator[pa.Table]]
    # Returns one day's lists, for at least these normalized queries.
    graded: Callable[[int, frozenset[str]], Graded]
    sample_share: float = 1  # The share of the queries whose lists fit in memory together.

    @classmethod
    def of_lists(cls, lists: Graded, names: tuple[str, str], release: str, metrics: Metrics, scale: Scale) -> "Sides":
        """For lists that are in memory, and whose rankers are named as the `SIDES`."""
        shown = lists.results.select([*QUERY, "position", "product_id"]).to_pandas().astype({"position": float})
        # A sum of hashes depends neither on the order of the rows nor on that of the sides.
        fingerprint = pd.util.hash_pandas_object(shown, index=False).to_numpy().sum() % 2**40
        return cls(
            names=names,
            rankers=SIDES,
            days=(),
            release=release,
            metrics=metrics,
            scale=scale,
            identity=f"the lists {fingerprint:010x}, at k={metrics.k[0]}",
            measured=lambda: iter([lists.measure(metrics, scale).select(["day", *MEASURED])]),
            graded=lambda day, queries: lists,
        )

    @property
    def k(self) -> int:
        return self.metrics.k[0]

    @property
    def across_dates(self) -> bool:
        return self.rankers[0] == self.rankers[1]

    def days_of(self, day: int) -> tuple[int, int]:
        """Each side's own day, given the day of a pair of lists."""
        return 0 if self.across_dates else day, day
