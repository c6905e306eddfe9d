"""Which failures are worth another try."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from airflow.providers.common.compat.sdk import AirflowFailException

from relcascade.errors import EXIT_USER_ERROR, UserError

RETRIES = {"retries": 2, "retry_delay": timedelta(minutes=5)}


def exit_code(error: BaseException) -> int | None:
    """The Spark hook reports a job's exit code only in its message."""
    match = re.search(r"Error code is: (-?\d+)\.", str(error))
    return int(match[1]) if match else None


@contextmanager
def no_retry_after_user_error() -> Iterator[None]:
    """Bad data and bad settings fail the same way every time; a lost executor does not."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or exit_code(error) == EXIT_USER_ERROR:
            raise AirflowFailException("Bad data or settings: the task's log names the fix.") from error
        raise
