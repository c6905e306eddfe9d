"""Changing which release is live. A run that has started keeps the one that it pinned."""

import logging
from datetime import UTC, datetime

from relcascade.release import Release, Releases
from relcascade.steps.models import usable_release
from relcascade.warehouse.lasting import RELEASES
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


def record(warehouse: Warehouse, release: Release, event: str) -> None:
    figures = {name: release.evaluation.get(name) for name in ("accuracy", "largest_accuracy", "relative_cost")}
    row = {"release": release.name, "event": event, "happened_at": datetime.now(UTC), **figures}
    warehouse.append(RELEASES, warehouse.rows(RELEASES, [row]))


def promote(warehouse: Warehouse, release: Release) -> None:
    releases = Releases(warehouse.settings.storage.releases)
    if releases.live_name() != release.name:
        record(warehouse, release, "promote")
        releases.promote(release)
    log.info("Release %s is live", release.name)


def roll_back(warehouse: Warehouse) -> None:
    """Undoes the latest promotion. Each further call goes back one more."""
    releases = Releases(warehouse.settings.storage.releases)
    previous = usable_release(warehouse.settings, releases.previous_name())
    record(warehouse, previous, "rollback")
    releases.roll_back()
    log.info("Release %s is live again", previous.name)
