"""Checks on a day's source rows, before any model runs."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.running import Checks
from relcascade.quality.baseline import Baseline, Profile
from relcascade.quality.check import Check, Sample, at_least, at_most
from relcascade.sources.products import SNAPSHOT_ADVICE
from relcascade.sources.rejection import NOT_SAMPLED, rejected_rows
from relcascade.sources.unreadable import Unreadable

_MARKUP = r"</?[a-zA-Z][a-zA-Z0-9]*(\s[^<>]{0,200})?/?>|&(lt|gt|nbsp|#\d+);"


def volume_checks(rows: int, baseline: Baseline, bounds: Checks, validated: DataFrame) -> list[Check]:
    if not baseline.sizes:
        return []

    def repeats() -> DataFrame:
        counts = validated.groupBy("ranker", "query", "product_id", "position").count()
        return counts.orderBy(F.desc("count"), "query")

    fact = f"The day has {rows:,} rows, against {' or '.join(f'{size:,.0f}' for size in baseline.sizes)} before."
    return [
        at_least(
            "volume_ratio",
            rows / min(baseline.sizes),
            bounds.min_volume_ratio,
            f"{fact} Run it again once the source is complete.",
            lambda: validated.groupBy("ranker", "locale").count().orderBy("count"),
        ),
        at_most(
            "volume_growth",
            rows / max(baseline.sizes),
            bounds,
            f"{fact} If it was loaded twice, fix it and run it again.",
            repeats,
        ),
    ]


def unreadable_checks(unreadable: Unreadable, bounds: Checks) -> list[Check]:
    advice = unreadable.advice or "Every log row can be read."
    old_rows = " A row without a day is reported on every day, until you repair it or leave it out with `where`."
    return [
        at_most("unreadable_rows", unreadable.rows, bounds, advice + old_rows, lambda: unreadable.sample),
        at_most("unreadable_share", unreadable.share, bounds, advice, lambda: unreadable.sample),
    ]


def rejection_checks(
    reasons: Mapping[str | None, int], bounds: Checks, validated: DataFrame, has_snapshots: bool = False
) -> list[Check]:
    """`reasons` counts the day's rows by their reason for rejection, where None stands for valid rows."""
    bad = {reason: count for reason, count in reasons.items() if reason not in (None, NOT_SAMPLED)}
    listing = ", ".join(f"{count:,} {reason}" for reason, count in sorted(bad.items())) or "none"

    def sample(*wanted: str | None) -> Sample:
        return lambda: rejected_rows(validated).where(F.col("reason").isin(*wanted))

    # Bad queries are counted in the whole log, but other faults only in the queries that the budget samples.
    bad_queries = bad.get("blank_query", 0) + bad.get("query_too_long", 0)
    others = sum(bad.values()) - bad_queries
    rows = max(others + reasons.get(None, 0), 1)
    share = bad_queries / sum(reasons.values())
    share += (1 - share) * others / rows
    hint = f" {SNAPSHOT_ADVICE}" if has_snapshots and "product_not_found" in bad else ""
    advice = f"Rejected: {listing}. See `rejected_rows`, and fix the source or its column mapping.{hint}"
    return [
        at_most("rejected_share", share, bounds, advice, sample(*bad)),
        at_most(
            "not_found_share",
            bad.get("product_not_found", 0) / rows,
            bounds,
            f"The catalogue lacks these products. Load it, or fix the ids, and run the day again.{hint}",
            sample("product_not_found"),
        ),
        at_most(
            "blank_title_share",
            bad.get("blank_title", 0) / rows,
            bounds,
            "These products have no title. Fix the catalogue, and run the day again.",
            sample("blank_title"),
        ),
    ]


def budget_check(pairs: DataFrame, bounds: Checks) -> Check:
    is_over = F.coalesce(F.col("reason") == "over_budget", F.lit(False))
    (share,) = pairs.agg(F.avg(is_over.cast("int"))).collect()[0]
    advice = "The first stage alone would pass budget.max_cost, so these pairs get no label. Raise it, and run again."
    return at_most(
        "over_budget_share", share or 0, bounds, advice, lambda: pairs.where(is_over).select("query", "product_id")
    )


def text_profile(pairs: DataFrame) -> Profile:
    means = pairs.agg(
        F.approx_count_distinct("normalized_query").alias("queries"),
        F.avg(F.length("product_text")).alias("title_length"),
        F.avg(F.col("product_text").rlike(_MARKUP).cast("int")).alias("markup"),
    )
    return {name: float(value) for name, value in means.collect()[0].asDict().items() if value is not None}


def text_checks(profile: Profile, baseline: Baseline, bounds: Checks, pairs: DataFrame) -> list[Check]:
    length, markup = baseline.of("title_length"), baseline.of("markup")
    if not length or markup is None or "title_length" not in profile:
        return []
    texts = pairs.select("product_id", "product_text")
    return [
        at_most(
            "markup_rise",
            profile["markup"] - markup,
            bounds,
            f"{profile['markup']:.0%} of product texts hold HTML, where {markup:.0%} is usual. Fix the catalogue.",
            lambda: texts.where(F.col("product_text").rlike(_MARKUP)),
            baseline.noise((markup * (1 - markup)) ** 0.5, profile["queries"]),
        ),
        at_most(
            "title_length_shift",
            abs(profile["title_length"] / length - 1),
            bounds,
            f"Product texts have {profile['title_length']:.0f} characters where {length:.0f} are usual. "
            "The models may misjudge a new format: restore it, or train on it.",
            lambda: texts,
            baseline.noise(0.3, profile["queries"]),
        ),
    ]
