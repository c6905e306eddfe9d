"""A whole day in one process, and the release that a day starts from."""

from datetime import date

from relcascade.config import Settings
from relcascade.errors import UserError
from relcascade.release import Release, Releases
from relcascade.steps.extract import extract
from relcascade.steps.publish import publish
from relcascade.steps.score import score_stage
from relcascade.warehouse.run import Run, new_run_id
from relcascade.warehouse.store import Warehouse


def pin_release(settings: Settings) -> Release:
    """The live release, once it is known to be whole and to fit the settings."""
    releases = Releases(settings.storage.releases)
    release = releases.load()
    names = [stage.name for stage in settings.stages if stage.name in release.stage_names]
    if names != release.stage_names:
        raise UserError(
            f"Release {release.name} runs the stages {', '.join(release.stage_names)}, which the settings do not "
            "list in that order. Restore them, or run `relcascade train` and `relcascade calibrate`."
        )
    if release.scale != settings.scale:
        raise UserError(
            f"Release {release.name} was built for another [scale] than that of the settings. "
            "Restore it, or run `relcascade train` and `relcascade calibrate`."
        )
    releases.verify(release)
    return release


def run_day(warehouse: Warehouse, release: Release, day: date) -> Run:
    run = extract(warehouse, release, day, new_run_id())
    for stage in release.stage_names:
        score_stage(warehouse, run, stage)
    publish(warehouse, run)
    return run
