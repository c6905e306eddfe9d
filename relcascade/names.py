"""Matching the names that users type, such as those of columns, settings and grades."""

import re
from difflib import get_close_matches


def fold(name: str) -> str:
    """Normalizes a name for comparison, ignoring case, spaces, `_`, and any `-` that follows a word."""
    return re.sub(r"[\s_]+|\b-", "", name).casefold()


def suggestion(word: str, choices: list[str]) -> str:
    """A sentence that offers the closest match for an unknown name, or else lists the choices."""
    close = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."
