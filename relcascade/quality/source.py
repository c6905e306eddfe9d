"""Checks on a day's source rows, before any model runs."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.running import Checks
from relcascade.quality.check import Check, Sample, at_least, at_most
from relcascade.quality.usual import Profile, Usual
from relcascade.warehouse.collapse import NOT_SAMPLED, rejected_rows

_MARKUP = r"</?[a-zA-Z][a-zA-Z0-9]*(\s[^<>]{0,200})?/?>|&(lt|gt|nbsp|#\d+);"


def volume_checks(rows: int, usual: Usual, bounds: Checks, inspected: DataFrame) -> list[Check]:
    if not usual.sizes:
        return []

    def repeats() -> DataFrame:
        counts = inspected.groupBy("ranker", "query", "product_id", "position").count()
        return counts.orderBy(F.desc("count"), "query")

    fact = f"The day has {rows:,} rows, against {' or '.join(f'{size:,.0f}' for size in usual.sizes)} before."
    return [
        at_least(
            "volume_ratio",
            rows / min(usual.sizes),
            bounds.min_volume_ratio,
            f"{fact} Run it again once the source is complete.",
            lambda: inspected.groupBy("ranker", "locale").count().orderBy("count"),
        ),
        at_most(
            "volume_growth",
            rows / max(usual.sizes),
            bounds,
            f"{fact} If it was loaded twice, mend it and run it again.",
            repeats,
        ),
    ]


def rejection_checks(reasons: Mapping[str | None, int], bounds: Checks, inspected: DataFrame) -> list[Check]:
    """`reasons` counts a day's rows by reason for rejection, None for good ones."""
    bad = {reason: count for reason, count in reasons.items() if reason not in (None, NOT_SAMPLED)}
    listing = ", ".join(f"{count:,} {reason}" for reason, count in sorted(bad.items())) or "none"

    def sample(*wanted: str | None) -> Sample:
        return lambda: rejected_rows(inspected).where(F.col("reason").isin(*wanted))

    # Bad queries are counted in the whole log, and the other faults only in the sample.
    bad_queries = bad.get("blank_query", 0) + bad.get("query_too_long", 0)
    others = sum(bad.values()) - bad_queries
    rows = max(others + reasons.get(None, 0), 1)
    share = bad_queries / sum(reasons.values())
    share += (1 - share) * others / rows
    advice = f"Rejected: {listing}. See `rejected_rows`, and mend the source or its column mapping."
    return [
        at_most("rejected_share", share, bounds, advice, sample(*bad)),
        at_most(
            "not_found_share",
            bad.get("product_not_found", 0) / rows,
            bounds,
            "The catalogue lacks these products. Load it, or mend the ids, and run the day again.",
            sample("product_not_found"),
        ),
        at_most(
            "blank_title_share",
            bad.get("blank_title", 0) / rows,
            bounds,
            "These products have no title. Mend the catalogue, and run the day again.",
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


def text_checks(profile: Profile, usual: Usual, bounds: Checks, pairs: DataFrame) -> list[Check]:
    length, markup = usual.of("title_length"), usual.of("markup")
    if not length or markup is None or "title_length" not in profile:
        return []
    texts = pairs.select("product_id", "product_text")
    return [
        at_most(
            "markup_rise",
            profile["markup"] - markup,
            bounds,
            f"{profile['markup']:.0%} of product texts hold HTML, where {markup:.0%} is usual. Mend the catalogue.",
            lambda: texts.where(F.col("product_text").rlike(_MARKUP)),
            usual.noise((markup * (1 - markup)) ** 0.5, profile["queries"]),
        ),
        at_most(
            "title_length_shift",
            abs(profile["title_length"] / length - 1),
            bounds,
            f"Product texts have {profile['title_length']:.0f} characters where {length:.0f} are usual. "
            "The models may misjudge a new format: restore it, or train on it.",
            lambda: texts,
            usual.noise(0.3, profile["queries"]),
        ),
    ]
