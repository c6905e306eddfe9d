"""Which failures are worth another try."""

import re
from datetime import timedelta

from airflow.sdk import Context, RetryDecision, RetryPolicy

from relcascade.errors import EXIT_USER_ERROR, UserError


def exit_code(error: BaseException) -> int | None:
    """The Spark hook reports a job's exit code only in its message."""
    match = re.search(r"Error code is: (-?\d+)\.", str(error))
    return int(match[1]) if match else None


class RetryUnlessUserError(RetryPolicy):
    """Bad data and bad settings fail the same way every time; a lost executor does not."""

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Context | None = None
    ) -> RetryDecision:
        if isinstance(exception, UserError) or exit_code(exception) == EXIT_USER_ERROR:
            return RetryDecision.fail("Bad data or settings: the task's log names the fix.")
        return RetryDecision.default()


RETRIES = {"retries": 2, "retry_delay": timedelta(minutes=5), "retry_policy": RetryUnlessUserError()}
