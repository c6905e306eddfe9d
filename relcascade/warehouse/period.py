"""A range of published days, in which each day is read from its live run."""

from collections.abc import Mapping
from datetime import date, timedelta
from itertools import groupby
from typing import Any

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from relcascade.config.running import Metrics
from relcascade.errors import UserError
from relcascade.tables.published import DAILY_NDCG, LABELS, PUBLISHED, PUBLISHED_DAYS
from relcascade.tables.table import PAIR, RATED_PAIR, Table
from relcascade.tables.working import PAIRS, RESULTS
from relcascade.warehouse.frames import Rows, collect_dicts
from relcascade.warehouse.store import Warehouse

_DEFAULT_DAYS = 14


def _spans(days: list[date]) -> str:
    runs = [[day for _, day in run] for _, run in groupby(enumerate(days), lambda each: each[1].toordinal() - each[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def published_metrics(warehouse: Warehouse, day: Mapping[str, Any]) -> Metrics:
    """Returns the metric settings that a day was published with. Format 1 stored none, so it uses today's."""
    return Metrics.model_validate_json(day["metrics"]) if day["metrics"] else warehouse.settings.metrics


def measurement_change(warehouse: Warehouse, before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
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


class Period:
    def __init__(self, warehouse: Warehouse, published: Rows) -> None:
        self.warehouse, self.published = warehouse, published
        self.days: list[date] = [row["day"] for row in published]
        self._frames: dict[Table, DataFrame] = {}

    @classmethod
    def between(cls, warehouse: Warehouse, first: date | None, last: date | None, days: int | None = None) -> "Period":
        """Includes both ends. By default the period is the 14 `days` up to the latest published one."""
        published = sorted(collect_dicts(warehouse.read(PUBLISHED_DAYS)), key=lambda row: row["day"])
        if not published:
            raise UserError("No day is published yet. Run `relcascade run --day YYYY-MM-DD`.")
        last = last or published[-1]["day"]
        first = first or last - timedelta(days=(days or _DEFAULT_DAYS) - 1)
        if chosen := [row for row in published if first <= row["day"] <= last]:
            return cls(warehouse, chosen)
        raise UserError(f"No day from {first} to {last} is published. These are: {cls(warehouse, published)}.")

    def __str__(self) -> str:
        return _spans(self.days)

    def only(self, *days: date) -> "Period":
        if missing := [day for day in days if day not in self.days]:
            raise UserError(f"{missing[0]} is not published. Of the days asked for, these are: {self}.")
        return Period(self.warehouse, [row for row in self.published if row["day"] in days])

    def release(self) -> str:
        """Returns the release that labelled all the days. Raises if releases or gains differ, as figures then don't
        compare."""
        releases = dict.fromkeys(row["release"] for row in self.published)
        if len(releases) > 1:
            days = {name: [row["day"] for row in self.published if row["release"] == name] for name in releases}
            raise UserError(
                "These days were labelled by different releases, so their figures can't be compared: "
                + "; ".join(f"{name} on {_spans(its_days)}" for name, its_days in days.items())
                + ". Narrow --from and --to, or label them again with `relcascade backfill`."
            )
        for name in ("gain", "relevant_grade"):
            if len({getattr(published_metrics(self.warehouse, row), name) for row in self.published}) > 1:
                raise UserError(f"metrics.{name} changed within {self}. Narrow the days, or run `relcascade backfill`.")
        return next(iter(releases))

    @property
    def metrics(self) -> Metrics:
        """The metric settings that the last day was published with."""
        return published_metrics(self.warehouse, self.published[-1])

    def read(self, table: Table) -> DataFrame:
        if table not in self._frames:
            self._frames[table] = self._live_rows(table)
        return self._frames[table]

    def _live_rows(self, table: Table) -> DataFrame:
        """If a newer run has replaced a day's rows but not finished publishing, this reads the rows as they were
        before."""
        is_live = F.col("run_id").isin([row["run_id"] for row in self.published])
        rows = self.warehouse.read_frozen(table).where(F.col("day").isin(self.days))
        live = rows.where(is_live)
        if table in PUBLISHED:
            replaced = {day for (day,) in rows.where(~is_live).select("day").distinct().collect()}
            for row in [row for row in self.published if row["day"] in replaced]:
                live = live.union(self.warehouse.read_replaced(table, day=row["day"], run_id=row["run_id"]))
        return live

    def graded_results(self, results: DataFrame | None = None) -> DataFrame:
        """All of the period's results or the given ones, with each one's label and product text where it has them."""
        key = ["day", *PAIR]
        labels = self.read(LABELS).select(*key, "grade", "confidence", "probabilities", "decided_by")
        texts = self.read(PAIRS).select(*key, "product_text")
        return (results or self.read(RESULTS)).join(labels, key, "left").join(texts, key, "left")

    def typical_lists(self) -> DataFrame:
        """The rows of `results` in one list for each day, ranker and query: the one that most searches showed.

        Where the log does not tell searches apart, it is the most shown product at each place. `share` is the part of
        all the query's searches that showed the product at that place.
        """
        query = ["day", "ranker", "locale", "normalized_query"]
        whole, place = Window.partitionBy(query), Window.partitionBy(*query, "position")
        is_empty = F.col("position").isNull()
        rows = self.read(RESULTS).withColumns(
            {
                "at_place": F.sum("impressions").over(place),
                "of_product": F.sum("impressions").over(Window.partitionBy(*query, "position", "product_id")),
                "of_list": F.max(F.when(~is_empty, F.col("impressions"))).over(Window.partitionBy(*query, "list_id")),
            }
        )
        found, empty = (
            F.max(F.when(kind, F.col("at_place")).otherwise(0)).over(whole) for kind in (~is_empty, is_empty)
        )
        commonest = F.max(F.struct("of_list", "list_id")).over(whole)["list_id"]
        rows = rows.withColumns({"commonest": commonest, "share": F.try_divide("of_product", found + empty)})
        rows = rows.where("position IS NOT NULL AND list_id <=> commonest")
        rank = F.row_number().over(place.orderBy(F.desc("impressions"), "product_id"))
        return rows.withColumn("rank", rank).where("rank = 1").select(*RESULTS.types, "share")

    def top_results(self, lists: Rows, count: int) -> list[Rows]:
        """The start of a few `typical_lists`, each named by `day`, `ranker`, `locale` and `normalized_query`."""
        key = ("day", "ranker", "locale", "normalized_query")
        wanted = (F.col("position") <= count) & F.col("normalized_query").isin([each[key[-1]] for each in lists])
        columns = ("position", "share", "product_id", "product_text", "grade", "confidence", "decided_by")
        results = self.typical_lists().where(F.col("day").isin([each["day"] for each in lists])).where(wanted)
        rows = collect_dicts(self.graded_results(results).select(*key, *columns).orderBy("position"))
        return [
            [{name: row[name] for name in columns} for row in rows if all(row[name] == each[name] for name in key)]
            for each in lists
        ]

    def require_rankers(self, *names: str) -> None:
        known = sorted(name for (name,) in self.read(DAILY_NDCG).select("ranker").distinct().collect())
        if unknown := [name for name in names if name not in known]:
            raise UserError(f"There is no ranker '{unknown[0]}' on {self}. The rankers are: {', '.join(known)}.")

    def cut_off(self, k: int | None) -> int:
        """Returns `k`, or else the first of the settings. Raises unless every day was published with it."""
        k = k or self.metrics.k[0]
        days = self.read(DAILY_NDCG).groupBy("k").agg(F.count_distinct("day")).collect()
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
