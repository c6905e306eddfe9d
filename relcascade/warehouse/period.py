"""A range of published days, in which each day is read from its live run."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import cached_property, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.running import Metrics
from relcascade.errors import UserError
from relcascade.tables.arrow import arrow_schema
from relcascade.tables.published import DAILY_NDCG, PUBLISHED, PUBLISHED_DAYS
from relcascade.tables.table import RATED_PAIR, Table
from relcascade.tables.working import RESULTS
from relcascade.terminal import day_spans
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.reader import Reader, SparkTable, Where
from relcascade.warehouse.store import Warehouse

_DEFAULT_DAYS = 14


def published_metrics(warehouse: Warehouse | Reader, day: Mapping[str, Any]) -> Metrics:
    """Returns the metric settings that a day was published with. Format 1 stored none, so it uses today's."""
    return Metrics.model_validate_json(day["metrics"]) if day["metrics"] else warehouse.settings.metrics


def measurement_change(
    warehouse: Warehouse | Reader, before: Mapping[str, Any], after: Mapping[str, Any]
) -> str | None:
    """Says why the NDCG of two rows of `published_days` can't be compared, or returns None if it can."""
    old, new = (published_metrics(warehouse, day).gain for day in (before, after))
    if before["release"] != after["release"]:
        return f"Release {after['release']} took over"
    if old != new:
        return f"The gain changed from {old} to {new}"
    # Before format 3, which added this setting, a query's products were ordered by their mean position.
    if len({"relevant_grade" in (day["metrics"] or "") for day in (before, after)}) > 1:
        return "An upgrade of relcascade changed how lists are measured"
    return None


def _reader(source: Warehouse | Reader) -> Reader:
    return source if isinstance(source, Reader) else Reader(source.settings, lambda: source)


class Period:
    """`scan`, `arrow` and `rows` usually need no Spark. `read` gives a Spark frame, and starts Spark if need be."""

    def __init__(self, source: Warehouse | Reader, published: Rows) -> None:
        self.reader, self.settings, self.published = _reader(source), source.settings, published
        self.days: list[date] = [row["day"] for row in published]
        self._versions: dict[Table, dict[int, Where]] = {}

    @property
    def warehouse(self) -> Warehouse:
        return self.reader.warehouse

    @classmethod
    def between(
        cls, source: Warehouse | Reader, first: date | None, last: date | None, days: int | None = None
    ) -> "Period":
        """Includes both ends. By default the period is the 14 `days` up to the latest published one."""
        reader = _reader(source)
        published = sorted(reader.rows(PUBLISHED_DAYS), key=lambda row: row["day"])
        if not published:
            raise UserError("No day is published yet. Run `relcascade run --day YYYY-MM-DD`.")
        last = last or published[-1]["day"]
        first = first or last - timedelta(days=(days or _DEFAULT_DAYS) - 1)
        if chosen := [row for row in published if first <= row["day"] <= last]:
            return cls(reader, chosen)
        raise UserError(f"No day from {first} to {last} is published. These are: {cls(reader, published)}.")

    def __str__(self) -> str:
        return day_spans(self.days)

    def report_file(self, name: str) -> Path:
        """A path in the project's folder of reports. `{day}` in the name stands for the last day."""
        (folder := Path(self.settings.storage.reports)).mkdir(parents=True, exist_ok=True)
        return folder / name.format(day=self.days[-1])

    def only(self, *days: date) -> "Period":
        if missing := [day for day in days if day not in self.days]:
            raise UserError(f"{missing[0]} is not published. Of the days asked for, these are: {self}.")
        part = Period(self.reader, [row for row in self.published if row["day"] in days])
        for table, versions in self._versions.items():  # Finding the live rows again would open their files again.
            narrowed = {snapshot: {**live, "day": set(live["day"]) & set(days)} for snapshot, live in versions.items()}
            part._versions[table] = {snapshot: live for snapshot, live in narrowed.items() if live["day"]}
        return part

    def release(self) -> str:
        """Returns the release that labelled all the days. Raises if releases or gains differ, as figures then don't
        compare."""
        releases = dict.fromkeys(row["release"] for row in self.published)
        if len(releases) > 1:
            days = {name: [row["day"] for row in self.published if row["release"] == name] for name in releases}
            raise UserError(
                "These days were labelled by different releases, so their figures can't be compared: "
                + "; ".join(f"{name} on {day_spans(its_days)}" for name, its_days in days.items())
                + ". Narrow --from and --to, or label them again with `relcascade backfill`."
            )
        for name in ("gain", "relevant_grade"):
            if len({getattr(published_metrics(self.reader, row), name) for row in self.published}) > 1:
                raise UserError(f"metrics.{name} changed within {self}. Narrow the days, or run `relcascade backfill`.")
        return next(iter(releases))

    @property
    def metrics(self) -> Metrics:
        """The metric settings that the last day was published with."""
        return published_metrics(self.reader, self.published[-1])

    @property
    def breaks(self) -> dict[date, str]:
        """The days whose NDCG can't be compared with that of the day before, with the reason."""
        pairs = pairwise(self.published)
        return {new["day"]: why for old, new in pairs if (why := measurement_change(self.reader, old, new))}

    def since_last_break(self) -> "Period":
        """The latest days that were all measured in the same way."""
        return self.only(*(day for day in self.days if day >= max(self.breaks, default=date.min)))

    def _live(self, table: Table) -> dict[int, Where]:
        """The snapshots that hold the live rows, each with the days and runs to take from it.

        If a newer run has replaced a day's rows but not finished publishing, they come from an earlier snapshot.
        """
        if table not in self._versions:
            stored, found = self.reader.open(table), dict[int, Where]()
            wanted = {(row["day"], row["run_id"]) for row in self.published}
            for age, snapshot in enumerate(stored.snapshots):
                runs = stored.runs(snapshot, {day for day, _ in wanted}) if table in PUBLISHED else wanted
                if here := wanted & runs:
                    found[snapshot] = {"day": {day for day, _ in here}, "run_id": {run for _, run in here}}
                # A day that has no rows at all in the current snapshot was published without any.
                wanted = {(day, run) for day, run in wanted - here if age or day in dict(runs)}
                if not wanted:
                    break
            self._versions[table] = found
        return self._versions[table]

    def scan(self, table: Table, columns: Sequence[str] = (), **where: Collection[Any]) -> Iterator[pa.Table]:
        """Yields the live rows a batch at a time. `where` gives the values that a column may have."""
        for snapshot, live in self._live(table).items():
            yield from self.reader.scan(table, columns, {**where, **live}, snapshot)

    def arrow(self, table: Table, columns: Sequence[str] = (), **where: Collection[Any]) -> pa.Table:
        return pa.concat_tables([arrow_schema(table, columns).empty_table(), *self.scan(table, columns, **where)])

    def rows(self, table: Table, columns: Sequence[str] = (), **where: Collection[Any]) -> Rows:
        return self.arrow(table, columns, **where).to_pylist()

    def size(self, table: Table) -> int:
        """The number of live rows, counting any that were deleted without rewriting their file."""
        return sum(self.reader.open(table).size(snapshot, live) for snapshot, live in self._live(table).items())

    def read(self, table: Table) -> DataFrame:
        frames = [SparkTable(self.warehouse, table).frame(*version) for version in self._live(table).items()]
        return reduce(DataFrame.union, frames) if frames else self.warehouse.rows(table, [])

    @cached_property
    def totals(self) -> Rows:
        """The rows of `daily_ndcg` that cover all of a ranker's queries."""
        return self.rows(DAILY_NDCG, slice=["all"])

    def require_rankers(self, *names: str) -> None:
        known = sorted({row["ranker"] for row in self.totals})
        if unknown := [name for name in names if name not in known]:
            raise UserError(f"There is no ranker '{unknown[0]}' on {self}. The rankers are: {', '.join(known)}.")

    def cut_off(self, k: int | None) -> int:
        """Returns `k`, or else the first of the settings. Raises unless every day was published with it."""
        k = k or self.metrics.k[0]
        days = Counter(each for each, _ in {(row["k"], row["day"]) for row in self.totals}).items()
        if k not in (known := sorted(each for each, count in days if count == len(self.days))):
            raise UserError(
                f"NDCG@{k} is not published for all of {self}. Give --k one of {known}, "
                "or add it to metrics.k and run the days again."
            )
        return k

    def features(self, *names: str) -> list[str]:
        """The stored spellings of feature columns, which may be named in any letter case."""
        keys = self.read(RESULTS).select(F.explode(F.map_keys("features"))).distinct().collect()
        known = {name.lower(): name for (name,) in keys}
        if unknown := [name for name in names if name.lower() not in known]:
            raise UserError(
                f"The results of {self} have no feature '{unknown[0]}'. They have: "
                f"{', '.join(sorted(known.values())) or 'none'}. To add one, list it in sources.results.features "
                "and run the days again; their scores are cached."
            )
        return [known[name.lower()] for name in names]


def latest(rows: DataFrame, *columns: str) -> DataFrame:
    """Returns one row for each pair, with the `columns` of its latest day."""
    row = F.max_by(F.struct(*columns), "day").alias("row")
    return rows.groupBy(RATED_PAIR).agg(row).select(*RATED_PAIR, "row.*")
