"""Formats text for a terminal, escaping any control characters in users' own text."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate


def printable(text: object) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate([list(map(printable, row)) for row in rows], list(map(printable, names)), disable_numparse=True)


def number(value: float | None, format: str = ".3f") -> str:
    return "-" if value is None else f"{value:{format}}"


def grade_name(grade: int | None, names: Sequence[str]) -> str:
    """Returns a grade's name, or its number if the day was labelled on an earlier, longer scale."""
    return "no label" if grade is None else names[grade] if grade < len(names) else f"grade {grade}"
