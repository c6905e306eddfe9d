"""Formats text for a terminal, escaping any control characters in users' own text."""

from collections.abc import Iterable, Sequence
from datetime import date
from itertools import groupby

from tabulate import tabulate


def printable(text: object) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate([list(map(printable, row)) for row in rows], list(map(printable, names)), disable_numparse=True)


def number(value: float | None, format: str = ".3f") -> str:
    return "-" if value is None else f"{value:{format}}"


def counted(count: float, one: str, many: str = "") -> str:
    return f"{count:,.0f} {one if round(count) == 1 else many or one + 's'}"


def day_spans(days: Iterable[date]) -> str:
    """Writes sorted days as ranges, such as `2026-01-05 to 2026-01-06, 2026-01-09`."""
    runs = [[day for _, day in run] for _, run in groupby(enumerate(days), lambda each: each[1].toordinal() - each[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def grade_name(grade: int | None, names: Sequence[str]) -> str:
    """Returns a grade's name, or its number if the day was labelled on an earlier, longer scale."""
    return "no label" if grade is None else names[grade] if grade < len(names) else f"grade {grade}"
