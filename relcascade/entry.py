"""Shows a command's or a job's progress on standard error, and user errors without a traceback."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from relcascade.errors import EXIT_USER_ERROR, user_message


@contextmanager
def user_facing(findings: Path | None = None) -> Iterator[None]:
    """Warnings and errors also go to the file `findings`, from which Airflow makes its alerts."""
    logger = logging.getLogger("relcascade")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    if findings:
        logger.addHandler(logging.FileHandler(findings, encoding="utf-8"))
        logger.handlers[-1].setLevel(logging.WARNING)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    for noisy in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # These loggers repeat errors as JSON.
        logging.getLogger(noisy).disabled = True
    try:
        yield
    except Exception as error:
        if (message := user_message(error)) is None:
            raise
        logger.error("Error: %s", message)
        sys.exit(EXIT_USER_ERROR)
