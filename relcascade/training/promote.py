"""Changes which release is live. A run that has already started keeps the release that it started with."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

from relcascade.errors import UserError
from relcascade.release import Release, Releases
from relcascade.scoring.stage_models import usable_release
from relcascade.tables.history import RELEASES
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


def record_event(warehouse: Warehouse, release: Release, event: str) -> None:
    names = ["relative_cost"] if release.evaluation.get("llm") else ["accuracy", "largest_accuracy", "relative_cost"]
    figures = dict.fromkeys(RELEASES.types) | {name: release.evaluation.get(name) for name in names}
    row = figures | {"release": release.name, "event": event, "happened_at": datetime.now(UTC)}
    warehouse.append(RELEASES, warehouse.rows(RELEASES, [row]))


def promote(warehouse: Warehouse, release: Release, approve: Callable[[str | None], None] = lambda live: None) -> None:
    """`approve` gets the live release's name, and may raise. No other promotion can come between it and this one."""
    releases = Releases(warehouse.settings.storage.releases)
    with releases.lock():
        if is_new := (live := releases.live_name()) != release.name:
            approve(live)
            releases.promote(release)
    if is_new:  # This is a Spark job, which may wait for an executor for longer than a lock lasts.
        record_event(warehouse, release, "promote")
    log.info("Release %s is live", release.name)


def roll_back(warehouse: Warehouse) -> None:
    """Undoes the latest promotion. Calling it again undoes the one before."""
    releases = Releases(warehouse.settings.storage.releases)
    promoted = releases.promoted()
    previous = usable_release(warehouse.settings, releases.previous_name())  # This may take longer than a lock lasts.
    with releases.lock():
        if releases.promoted() != promoted:
            raise UserError("Another command changed the live release just now. See `relcascade release list`.")
        releases.roll_back()
    record_event(warehouse, previous, "rollback")
    log.info("Release %s is live again", previous.name)
