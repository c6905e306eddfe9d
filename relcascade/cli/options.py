"""Options and helpers that several commands share."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from relcascade.errors import UserError

if TYPE_CHECKING:
    from relcascade.warehouse.period import Period
    from relcascade.warehouse.store import Warehouse


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a date such as 2026-12-01.") from None


def day_option(name: str, help: str) -> Any:
    return Option(name, parser=_day, metavar="YYYY-MM-DD", help=help)


From = Annotated[date | None, day_option("--from", "The first day. Default: 13 days before the last.")]
To = Annotated[date | None, day_option("--to", "The last day, included. Default: the latest published one.")]
FromLog = Annotated[date | None, day_option("--from", "The log's first day to draw from. Default: as many as needed.")]
ToLog = Annotated[date | None, day_option("--to", "The last day, included. Default: the log's last whole day.")]
K = Annotated[int | None, Option("--k", min=1, help="One of metrics.k. Default: the first.")]
Json = Annotated[bool, Option("--json", help="Print every figure as JSON.")]
Encoding = Annotated[str | None, Option(help="For text that is not UTF-8, UTF-16 or Windows-1252.")]
ReleaseName = Annotated[str | None, Option("--release", help="Default: the live one.")]


@contextmanager
def open_project() -> Iterator["Warehouse"]:
    """Starts Spark on the current project's tables."""
    from relcascade.config.settings import load_settings
    from relcascade.warehouse.store import open_warehouse

    with open_warehouse(load_settings()) as warehouse:
        yield warehouse


@contextmanager
def open_period(
    first: date | None, last: date | None, days: int | None = None, comparable: bool = False
) -> Iterator["Period"]:
    """Spark starts only if the command goes on to need it. With `comparable`, the default days start no earlier than
    the latest change of release."""
    from relcascade.config.settings import load_settings
    from relcascade.warehouse.period import Period
    from relcascade.warehouse.reader import open_reader

    with open_reader(load_settings()) as reader:
        period = Period.between(reader, first, last, days)
        if comparable and first is None and period.breaks:
            day, change = max(period.breaks.items())
            say(f"{change} on {day}, so the days before it are left out.")
            period = period.since_last_break()
        yield period


def require_new_sheet(path: Path) -> None:
    from relcascade.formats.writing import require_writable

    if path.exists():
        raise UserError(f"{path} exists, and may hold people's grades. Remove it, or give another name.")
    require_writable(path, ".csv", ".json")


def mapping(entries: list[str] | None, option: str) -> dict[str, str]:
    if bad := [entry for entry in entries or () if "=" not in entry]:
        raise BadParameter(f"{bad[0]!r} needs the form A=B.", param_hint=option)
    return {left.strip(): right.strip() for left, right in (entry.split("=", 1) for entry in entries or ())}


def say(text: str) -> None:
    """Prints a closing remark on standard error, so that standard output holds only a command's result."""
    sys.stdout.flush()
    print(text, file=sys.stderr)


def show(figures: Any, describe: Callable[[Any], str], as_json: bool, next_step: str) -> None:
    print(json.dumps(figures, indent=1, default=str) if as_json else describe(figures))
    if not as_json:
        say(f"\n{next_step}")
