"""The identity of one attempt at one day."""

import secrets
from dataclasses import dataclass
from datetime import UTC, date, datetime


@dataclass(frozen=True)
class Run:
    day: date
    run_id: str
    release: str


def run_id_at(moment: datetime) -> str:
    """Returns a prefix that sorts before the id of every run that starts after `moment`."""
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%S%f}"


def new_run_id() -> str:
    """Ids sort by starting time, which is how publishing tells the newer of two runs."""
    return f"{run_id_at(datetime.now(UTC))}-{secrets.token_hex(3)}"
