"""Text for a terminal, which users' own text must not steer."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate


def printable(text: object) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate([list(map(printable, row)) for row in rows], list(map(printable, names)), disable_numparse=True)
