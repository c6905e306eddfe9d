"""The outcome of a check."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame

from relcascade.config.running import Checks, ConfigurableCheck

# Returns some rows that show a failure. It is called only if the check fails.
Sample = Callable[[], DataFrame] | None


@dataclass(frozen=True)
class Check:
    """A check without a `kind` is an invariant: its failure always stops the run, and can't be accepted."""

    name: str
    value: float
    bound: float
    passed: bool
    advice: str
    kind: ConfigurableCheck | None = None
    sample: Sample = None


def invariant(name: str, value: float, bound: float, advice: str, sample: Sample = None) -> Check:
    return Check(name, float(value), float(bound), value <= bound, advice, None, sample)


def at_most(
    kind: ConfigurableCheck, value: float, bounds: Checks, advice: str, sample: Sample = None, noise: float = 0
) -> Check:
    """Checks `value` against the setting `max_KIND`, or against `noise` if that is larger."""
    bound = float(max(getattr(bounds, f"max_{kind}"), noise))
    return Check(kind, float(value), bound, value <= bound, advice, kind, sample)


def at_least(kind: ConfigurableCheck, value: float, bound: float, advice: str, sample: Sample = None) -> Check:
    return Check(kind, float(value), float(bound), value >= bound, advice, kind, sample)
