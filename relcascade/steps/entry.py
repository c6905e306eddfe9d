"""How a command or a job talks to its user: progress on standard error, and faults without a traceback."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from relcascade.errors import EXIT_USER_ERROR, UserError

# A UDF's exception reaches the driver only as text.
_RAISED_IN_WORKER = re.compile(r"^relcascade\.errors\.UserError: (.+)$", re.MULTILINE)


@contextmanager
def user_facing() -> Iterator[None]:
    logger = logging.getLogger("relcascade")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    for noisy in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # They repeat errors as JSON.
        logging.getLogger(noisy).disabled = True
    try:
        yield
    except Exception as error:
        in_worker = _RAISED_IN_WORKER.search(str(error))
        if not (isinstance(error, UserError) or in_worker):
            raise
        print(f"Error: {in_worker[1] if in_worker else error}", file=sys.stderr)
        sys.exit(EXIT_USER_ERROR)
