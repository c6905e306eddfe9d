"""Checks on a day's labels: against earlier days of their release, and against what the release promised."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.bounds import MIN_AUDITED, allowance, standard_error
from relcascade.config.running import Checks
from relcascade.config.stages import PEOPLE
from relcascade.quality.check import Check, at_least, at_most
from relcascade.quality.usual import Profile, Usual
from relcascade.release import Release
from relcascade.warehouse.frames import Rows

# The check runs every day, so at 95% it would cry wolf every few weeks.
_SURE = 0.99


def label_counts(labelled: DataFrame) -> DataFrame:
    sums = F.count("*").alias("count"), F.sum("confidence").alias("confidence")
    return labelled.groupBy("grade", "decided_by", "truncated", "capped").agg(*sums)


def label_profile(counts: Rows, rankers: Rows) -> Profile:
    """From `label_counts` and the whole day's rows of `daily_ndcg`. People's overrides say nothing of the models."""
    counts = [row for row in counts if row["decided_by"] != PEOPLE]
    sums: Counter[str] = Counter()
    for row in counts:
        sums.update({f"grade_{row['grade']}": row["count"], f"exit_{row['decided_by']}": row["count"]})
        sums.update({name: row["count"] * row[name] for name in ("truncated", "capped")})
        sums["confidence"] += row["confidence"]
    labels = sum(row["count"] for row in counts)
    profile = {name: round(value / labels, 6) for name, value in sorted(sums.items())}
    for row in [row for row in rankers if row["ndcg"] is not None]:
        profile |= {f"{name}_{row['k']}_{row['ranker']}": float(row[name]) for name in ("ndcg", "queries")}
    return profile


def _listing(shares: Profile) -> str:
    return ", ".join(f"{name.split('_', 1)[1]}: {share:.0%}" for name, share in sorted(shares.items()))


def label_checks(profile: Profile, usual: Usual, bounds: Checks, labelled: DataFrame) -> list[Check]:
    rows = labelled.select("query", "product_id", "product_text", "grade", "decided_by", "truncated", "capped")
    queries = profile.get("queries", 0)

    def shift(kind: Any, prefix: str, column: str, advice: str) -> Check:
        """The share of labels that would have to move to give the usual mix."""
        today, before = {n: v for n, v in profile.items() if n.startswith(prefix)}, usual.shares(prefix)
        moves = {name: today.get(name, 0) - before.get(name, 0) for name in today | before}
        grown = F.col(column).cast("string") == max(moves, key=moves.__getitem__).removeprefix(prefix)
        advice = f"Today {_listing(today)}; usually {_listing(before)}. {advice}"
        noise = usual.noise(0.5, queries)
        return at_most(kind, sum(map(abs, moves.values())) / 2, bounds, advice, lambda: rows.where(grown), noise)

    checks = [
        at_most(
            "truncated_share",
            profile.get("truncated", 0),
            bounds,
            "Product texts exceed a stage's max_length. Shorten the template, or raise max_length and train again.",
            lambda: rows.where("truncated"),
        ),
        at_most(
            "capped_share",
            profile.get("capped", 0),
            bounds,
            "The spending cap kept these pairs from larger stages. To finish them, raise budget.max_cost and rerun.",
            lambda: rows.where("capped"),
        ),
    ]
    if (confidence := usual.of("confidence")) is None or "confidence" not in profile:
        return checks
    unlike = "The day is unlike earlier ones: draw an audit to see whether the labels still hold."
    return [
        *checks,
        shift("grade_mix_shift", "grade_", "grade", "See whether the titles belong to their products."),
        shift("exit_share_shift", "exit_", "decided_by", unlike),
        at_most(
            "confidence_shift",
            abs(profile["confidence"] - confidence),
            bounds,
            f"Mean confidence is {profile['confidence']:.3f} where {confidence:.3f} is usual. {unlike}",
            lambda: rows,
            usual.noise(0.15, queries),
        ),
    ]


def ndcg_checks(rankers: Rows, usual: Usual, bounds: Checks, causes: DataFrame) -> list[Check]:
    def check(row: Mapping[str, Any], before: float) -> Check:
        worst = causes.where(F.col("ranker") == row["ranker"]).orderBy(F.desc("traffic_lost"), "query")
        found = at_most(
            "ndcg_drop",
            before - row["ndcg"],
            bounds,
            f"NDCG@{row['k']} is {row['ndcg']:.3f} where {before:.3f} is usual. `relcascade compare` on the ranker "
            "and two days shows the queries that fell.",
            lambda: worst.select("query", "ndcg", "cause", "blamed_text", "better_text"),
            usual.noise(0.12, row["queries"], f"queries_{row['k']}_{row['ranker']}"),
        )
        return replace(found, name=f"ndcg_drop_of_{row['ranker']}")

    usuals = [(row, usual.of(f"ndcg_{row['k']}_{row['ranker']}")) for row in rankers if row["ndcg"] is not None]
    return [check(row, before) for row, before in usuals if before is not None]


def audit_checks(audited: DataFrame, release: Release) -> list[Check]:
    """`audited` has the day's model-made labels that have an `audit_grade`. Fails only on a sure shortfall."""
    figures = release.evaluation
    rows = audited.select("normalized_query", (F.col("grade") == F.col("audit_grade")).alias("right")).toArrow()
    queries, right = np.array(rows["normalized_query"].to_pylist()), np.array(rows["right"].to_pylist(), float)
    if len(set(queries)) < MIN_AUDITED or "accuracy" not in figures:
        return []
    certificate = figures["certificate"]
    by_margin = release.certified and not certificate["cost_budget"]
    promised = figures["largest_accuracy"] - certificate["margin"] if by_margin else figures["accuracy"]
    # The promise was measured on a sample too.
    doubt = (figures["accuracy_interval"][1] - figures["accuracy"]) / 1.96
    bound = promised - allowance(float(np.hypot(standard_error(right, queries), doubt)), len(set(queries)), _SURE)
    advice = (
        f"On {len(right):,} audited pairs the labels fall short of the release's {promised:.1%}. "
        "Import fresh training labels, then run `relcascade train` and `calibrate`."
    )
    wrong = audited.where("grade != audit_grade").select("query", "product_text", "grade", "audit_grade")
    return [at_least("audited_accuracy", right.mean(), bound, advice, lambda: wrong)]
