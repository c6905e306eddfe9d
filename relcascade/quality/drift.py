"""Checks a day's labels against earlier days of the same release, and against the release's certificate."""

from collections import Counter
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.bounds import MIN_AUDITED, margin_of_error, standard_error
from relcascade.config.running import Checks
from relcascade.config.stages import HUMAN
from relcascade.quality.baseline import Baseline, Profile
from relcascade.quality.check import Check, at_least, at_most
from relcascade.release import Release
from relcascade.warehouse.frames import Rows

# The check runs every day, so at 95% it would raise a false alarm every few weeks.
_CONFIDENCE = 0.99


def label_counts(labelled: DataFrame) -> DataFrame:
    sums = F.count("*").alias("count"), F.sum("confidence").alias("confidence")
    return labelled.groupBy("grade", "decided_by", "truncated", "capped").agg(*sums)


def label_profile(counts: Rows) -> Profile:
    """Turns `label_counts` into shares and means. Overrides are left out, since they say nothing of the models."""
    counts = [row for row in counts if row["decided_by"] != HUMAN]
    sums: Counter[str] = Counter()
    for row in counts:
        sums.update({f"grade_{row['grade']}": row["count"], f"exit_{row['decided_by']}": row["count"]})
        sums.update({name: row["count"] * row[name] for name in ("truncated", "capped")})
        sums["confidence"] += row["confidence"]
    labels = sum(row["count"] for row in counts)
    return {name: round(value / labels, 6) for name, value in sorted(sums.items())}


def _listing(shares: Profile) -> str:
    return ", ".join(f"{name.split('_', 1)[1]}: {share:.0%}" for name, share in sorted(shares.items()))


def label_checks(profile: Profile, baseline: Baseline, bounds: Checks, labelled: DataFrame) -> list[Check]:
    rows = labelled.select("query", "product_id", "product_text", "grade", "decided_by", "truncated", "capped")
    queries = profile.get("queries", 0)

    def shift(kind: Any, prefix: str, column: str, advice: str) -> Check:
        """Checks the share of labels that would have to change for today's mix to equal the baseline's."""
        today, before = {n: v for n, v in profile.items() if n.startswith(prefix)}, baseline.shares(prefix)
        moves = {name: today.get(name, 0) - before.get(name, 0) for name in today | before}
        grown = F.col(column).cast("string") == max(moves, key=moves.__getitem__).removeprefix(prefix)
        advice = f"Today {_listing(today)}; usually {_listing(before)}. {advice}"
        noise = baseline.noise(0.5, queries)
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
    if (confidence := baseline.of("confidence")) is None or "confidence" not in profile:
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
            baseline.noise(0.15, queries),
        ),
    ]


def audit_checks(audited: DataFrame, release: Release) -> list[Check]:
    """Fails if the model's accuracy on the `audited` labels is significantly below what its release promised."""
    figures = release.evaluation
    rows = audited.select("normalized_query", (F.col("grade") == F.col("audit_grade")).alias("right")).toArrow()
    queries, right = np.array(rows["normalized_query"].to_pylist()), np.array(rows["right"].to_pylist(), float)
    if len(set(queries)) < MIN_AUDITED or "accuracy" not in figures or figures.get("llm"):
        return []
    certificate = figures["certificate"]
    by_margin = release.certified and certificate["margin"]
    promised = figures["largest_accuracy"] - certificate["margin"] if by_margin else figures["accuracy"]
    # The promised accuracy was measured on a sample too, so it has a standard error of its own.
    promise_error = (figures["accuracy_interval"][1] - figures["accuracy"]) / 1.96
    bound = promised - margin_of_error(
        float(np.hypot(standard_error(right, queries), promise_error)), len(set(queries)), _CONFIDENCE
    )
    advice = (
        f"On {len(right):,} audited pairs the labels fall short of the release's {promised:.1%}. "
        "Import fresh training labels, then run `relcascade train` and `calibrate`."
    )
    wrong = audited.where("grade != audit_grade").select("query", "product_text", "grade", "audit_grade")
    return [at_least("audited_accuracy", right.mean(), bound, advice, lambda: wrong)]
