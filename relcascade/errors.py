"""The error that a user can fix, and the exit codes that tell a scheduler whether to retry."""

import re

EXIT_USER_ERROR = 78  # EX_CONFIG: bad data or settings, so a retry would fail the same way
EXIT_NOT_READY = 75  # EX_TEMPFAIL: the source does not hold the day yet


class UserError(Exception):
    """A problem with the user's data or settings. Its message names the cause and the fix, and has no traceback."""


def user_message(error: Exception) -> str | None:
    """The message of a `UserError`, also if another process raised it, so that `error` holds only its text."""
    if isinstance(error, UserError):
        return str(error)
    found = re.search(r"^relcascade\.errors\.UserError: (.+)$", str(error), re.MULTILINE)
    return found[1] if found else None
