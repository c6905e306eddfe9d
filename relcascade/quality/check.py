"""The outcome of a check."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame

from relcascade.config.running import Checks, Judgment

# The rows behind a failure. It is called only for one.
Sample = Callable[[], DataFrame] | None


@dataclass(frozen=True)
class Check:
    """Without a `kind`, a failure means that the run is broken: it always stops, and nobody can accept it."""

    name: str
    value: float
    bound: float
    passed: bool
    advice: str
    kind: Judgment | None = None
    sample: Sample = None


def invariant(name: str, value: float, bound: float, advice: str, sample: Sample = None) -> Check:
    return Check(name, float(value), float(bound), value <= bound, advice, None, sample)


def at_most(
    kind: Judgment, value: float, bounds: Checks, advice: str, sample: Sample = None, noise: float = 0
) -> Check:
    """Against the setting `max_KIND`, or against what chance alone could do if that is more."""
    bound = float(max(getattr(bounds, f"max_{kind}"), noise))
    return Check(kind, float(value), bound, value <= bound, advice, kind, sample)


def at_least(kind: Judgment, value: float, bound: float, advice: str, sample: Sample = None) -> Check:
    return Check(kind, float(value), float(bound), value >= bound, advice, kind, sample)
