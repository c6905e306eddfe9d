"""The error that a user can fix, and the exit codes that tell a scheduler whether to retry."""

EXIT_USER_ERROR = 78  # EX_CONFIG: bad data or settings, so a retry would fail the same way
EXIT_NOT_READY = 75  # EX_TEMPFAIL: the source does not hold the day yet


class UserError(Exception):
    """A problem with the user's data or settings. Its message names the cause and the fix, and has no traceback."""
