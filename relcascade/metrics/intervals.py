"""Confidence intervals for means over queries, from the model's grades alone or corrected by an audit."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from relcascade.terminal import number


class Estimate(TypedDict):
    """A mean over queries, with its 95% interval. The ends are None for fewer than two queries."""

    queries: int
    mean: float | None
    low: float | None
    high: float | None


def estimate(queries: int, mean: float | None, variance: float | None, largest: float | None) -> Estimate:
    """Returns the mean with a t interval, widened as if one more query were as extreme as the largest seen.

    Most queries tie and a few differ a lot, and on such values the plain interval is slightly too narrow.
    """
    if mean is None or variance is None or largest is None:
        return Estimate(queries=queries, mean=mean, low=None, high=None)
    spread = float(stdtrit(queries - 1, 0.975)) * math.sqrt((variance + largest**2 / queries) / queries)
    return Estimate(queries=queries, mean=mean, low=mean - spread, high=mean + spread)


def mean_of(values: pd.Series) -> Estimate:
    """The `estimate` from one value for each query. Missing values are left out."""
    count = int(values.count())
    if count < 2:
        return estimate(count, float(values.mean()) if count else None, None, None)
    return estimate(count, float(values.mean()), float(values.var()), float(values.abs().max()))


def corrected_mean(rows: pd.DataFrame) -> Estimate:
    """Estimates the mean that people would give, by prediction-powered inference with unequal chances.

    `rows` has a row for each `query_id` and day, with the model's `predicted` value. An audited row also has the
    `human` value, and the `chance` that it had to be drawn. A query counts once, at its mean over its days. The
    estimate is the predicted mean, plus the errors that the audit found, each weighted by 1 over its chance. Its
    interval covers both the audit's draw and the draw of the queries themselves.
    """
    by_query = rows.groupby("query_id")["predicted"]
    count, weight = by_query.ngroups, 1 / (by_query.transform("size") * rows["chance"])
    terms = {"weight": weight, "human": weight * rows["human"], "predicted": weight * rows["predicted"]}
    audit = pd.DataFrame(terms).dropna().groupby(rows["query_id"]).sum()
    # A query that was sure to be drawn adds nothing to the variance of the audit.
    unsure = 1 - rows["chance"].dropna().groupby(rows["query_id"]).mean()
    human, predicted = (
        np.sqrt(unsure) * (audit[name] - (unsure @ audit[name]) / (unsure.sum() or 1))
        for name in ("human", "predicted")
    )
    # This slope gives the least variance. It is 0 for a model that tells nothing, which leaves the audit alone.
    slope = max(human @ predicted / (predicted @ predicted or 1), 0)
    mean = float(slope * by_query.mean().mean() + (audit["human"] - slope * audit["predicted"]).sum() / count)
    if count < 2:
        return Estimate(queries=count, mean=mean, low=None, high=None)
    freedom = max(len(audit) - 2, 1) if unsure.any() else count - 1
    errors, values = (human - slope * predicted) ** 2, audit["human"] / audit["weight"]
    of_audit = errors.sum() * len(audit) / freedom + errors.max()  # Both parts are widened as in `estimate`.
    of_queries = max(values @ audit["human"] - count * mean**2, 0) * count / (count - 1) + (values**2).max()
    spread = float(stdtrit(freedom, 0.975)) * math.sqrt(of_audit + of_queries) / count
    return Estimate(queries=count, mean=mean, low=mean - spread, high=mean + spread)


def format_interval(estimate: Mapping[str, Any], format: str = "+.4f") -> str:
    return "{} ({} to {})".format(*(number(estimate[end], format) for end in ("mean", "low", "high")))
