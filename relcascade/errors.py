"""The fault that a user can mend, and the exit codes that tell a scheduler what happened."""

EXIT_USER_ERROR = 78  # EX_CONFIG: bad data or settings, so a retry would fail the same way
EXIT_NOT_READY = 75  # EX_TEMPFAIL: the source does not hold the day yet


class UserError(Exception):
    """Shown without a traceback. The message names the cause and the fix."""
