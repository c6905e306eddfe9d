"""The outcome of a check."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    check: str
    value: float
    bound: float
    passed: bool
    advice: str


def at_most(name: str, value: float, bound: float, advice: str) -> Check:
    return Check(name, float(value), float(bound), value <= bound, advice)


def at_least(name: str, value: float, bound: float, advice: str) -> Check:
    return Check(name, float(value), float(bound), value >= bound, advice)
