"""The identity of one attempt at one day."""

import secrets
from dataclasses import dataclass
from datetime import UTC, date, datetime


@dataclass(frozen=True)
class Run:
    day: date
    run_id: str
    release: str


def new_run_id() -> str:
    """Ids sort by starting time, which is how publishing tells the newer of two runs."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(3)}"
