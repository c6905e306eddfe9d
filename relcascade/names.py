"""Names as people type them."""

import re
from difflib import get_close_matches


def fold(name: str) -> str:
    """The form in which typed names are compared: case, spacing, `_` and a `-` after a word do not count."""
    return re.sub(r"[\s_]+|\b-", "", name).casefold()


def suggestion(word: str, choices: list[str]) -> str:
    """The end of a message about an unknown name."""
    close = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."
