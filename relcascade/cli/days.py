"""Commands that label days."""

from datetime import date, timedelta
from typing import Annotated

from typer import Argument, BadParameter, Option

from relcascade.cli.options import ReleaseName, day_option, open_project, say

_MOST_DAYS = 3660


def run(day: Annotated[date, day_option("--day", "The day to label.")], release_name: ReleaseName = None) -> None:
    """Label and publish one day, without Airflow."""
    from relcascade.config.settings import load_settings
    from relcascade.daily.pipeline import run_day
    from relcascade.scoring.stage_models import usable_release
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    release = usable_release(settings, release_name)
    with open_warehouse(settings, [settings.stage(name) for name in release.stage_names]) as warehouse:
        run_day(warehouse, release, day)
    say(f"{day} is labelled and published. To see its figures, run `relcascade report --to {day}`.")


def backfill(
    first: Annotated[date, day_option("--from", "The first day.")],
    last: Annotated[date, day_option("--to", "The last day, included.")],
    release_name: ReleaseName = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print pairs, cache hits and the likely cost.")] = False,
) -> None:
    """Label and publish a range of days, all on one release."""
    from relcascade.config.settings import load_settings
    from relcascade.daily import backfill as step
    from relcascade.daily.backfill import describe_estimate
    from relcascade.scoring.stage_models import usable_release

    if not 0 <= (last - first).days < _MOST_DAYS:
        raise BadParameter(f"--to must be --from, or one of the {_MOST_DAYS - 1:,} days after it.")
    settings, days = load_settings(), [first + timedelta(days=n) for n in range((last - first).days + 1)]
    release = usable_release(settings, release_name)
    if not dry_run:
        step.backfill(settings, release, days)
        say(f"Every day from {first} to {last} is published. To see the figures, run `relcascade report --to {last}`.")
        return
    with open_project() as warehouse:
        print(describe_estimate(step.estimate(warehouse, release, days), release.name, settings.budget.max_cost))


def accept(
    checks: Annotated[list[str], Argument(metavar="CHECK...", help="The names of the failed checks.")],
    day: Annotated[date, day_option("--day", "The day that failed them.")],
    reason: Annotated[str, Option(help="Why the change is real. It is recorded with your login.")],
) -> None:
    """Accept a real change that failed a check, so that the day can be published."""
    from relcascade.quality import record

    with open_project() as warehouse:
        record.accept(warehouse, day, checks, reason)
    print(
        f"Recorded your reason. If {day} is not published yet, run `relcascade run --day {day}`, "
        "or clear the failed task and those after it in Airflow."
    )
