"""The check that a ranker has not got worse on the queries that it served before."""

import shlex
from dataclasses import replace
from datetime import date
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.running import Checks
from relcascade.metrics.ranking import LEAST_JUDGED_SHARE
from relcascade.quality.check import Check, at_most
from relcascade.warehouse.frames import collect_dicts

_KEY = ["ranker", "locale", "normalized_query"]
# A query's NDCG is taken to vary at least this much by chance, so that a handful of queries raises no alarm.
_LEAST_DEVIATION = 0.12


def query_changes(earlier: DataFrame, today: DataFrame) -> DataFrame:
    """From rows of `query_ndcg` at one k, one row for each ranker and query that recurs, with `was` and `now`.

    Both are measured against the best ideal of any of the days. So another ranker that finds better products changes
    nothing, and a ranker that loses its best products does not take its ideal down with it.
    """
    earlier, today = (day.where(F.coalesce("judged_share", F.lit(1)) >= LEAST_JUDGED_SHARE) for day in (earlier, today))
    history = F.avg("dcg").alias("usual_dcg"), F.stddev("dcg").alias("spread"), F.max("ideal_dcg").alias("usual_ideal")
    before = earlier.groupBy(_KEY).agg(*history)
    ideal = F.greatest("usual_ideal", "ideal_dcg")
    both = today.join(before, _KEY, "inner").where(ideal > 0)
    scaled = {"was": "usual_dcg", "now": "dcg", "spread": "spread"}
    return both.select("ranker", "query", "impressions", *((F.col(dcg) / ideal).alias(n) for n, dcg in scaled.items()))


def ndcg_checks(changes: DataFrame, k: int, days: tuple[date, date], bounds: Checks) -> list[Check]:
    """Returns one check for each ranker. `days` are the first earlier day and today."""
    fall = F.col("was") - F.col("now")

    def check(row: dict[str, Any]) -> Check:
        ranker = row["ranker"]
        fallen = changes.where((F.col("ranker") == ranker) & (fall > 0)).orderBy(F.desc(fall), F.desc("impressions"))
        command = shlex.join(["relcascade", "compare", ranker, ranker, "--from", str(days[0]), "--to", str(days[1])])
        found = at_most(
            "ndcg_drop",
            row["was"] - row["now"],
            bounds,
            f"On {row['queries']:,} queries that it also served on earlier days, the ranker's NDCG@{k} went from "
            f"{row['was']:.3f} to {row['now']:.3f}. To see their results, run: {command}",
            lambda: fallen.select("query", *(F.round(name, 3).alias(name) for name in ("was", "now"))),
            noise=3 * row["deviation"] / row["queries"] ** 0.5,
        )
        return replace(found, name=f"ndcg_drop_of_{ranker}")

    means = (F.avg(name).alias(name) for name in ("was", "now"))
    # Chance is judged from the earlier days and from today's rises, since the falls would raise their own bound.
    variance = F.greatest(2 * F.avg(F.col("spread") ** 2), 2 * F.avg(F.least(fall, F.lit(0)) ** 2))
    deviation = F.greatest(F.sqrt(variance), F.lit(_LEAST_DEVIATION)).alias("deviation")
    rankers = changes.groupBy("ranker").agg(F.count("*").alias("queries"), deviation, *means)
    return list(map(check, collect_dicts(rankers.orderBy("ranker"))))
