"""Commands that show and change the live release."""

from typing import Annotated

from typer import Argument


def list_all() -> None:
    """Show every release, with its held-out figures."""
    from relcascade.config.settings import load_settings
    from relcascade.release import Releases
    from relcascade.report.words import list_releases

    releases = Releases(load_settings().storage.releases)
    print(list_releases(releases.readable(), releases.live_name()))


def promote(name: Annotated[str, Argument(help="A name from `relcascade release list`.")]) -> None:
    """Make a release live. Runs that have started keep theirs."""
    from relcascade.config.settings import load_settings
    from relcascade.steps import releases
    from relcascade.steps.models import usable_release
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    release = usable_release(settings, name)
    with open_warehouse(settings) as warehouse:
        releases.promote(warehouse, release)


def rollback() -> None:
    """Undo the latest promotion."""
    from relcascade.config.settings import load_settings
    from relcascade.steps import releases
    from relcascade.warehouse.store import open_warehouse

    with open_warehouse(load_settings()) as warehouse:
        releases.roll_back(warehouse)
