"""Text for a terminal, which users' own text must not steer."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

# Control characters, line breaks, and the marks that reverse the direction of what follows.
_STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    return _STEERING.sub(lambda character: repr(character[0])[1:-1], str(text))


def table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate([list(map(printable, row)) for row in rows], list(map(printable, names)), disable_numparse=True)
