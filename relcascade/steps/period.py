"""A range of published days, each read whole and from the run that is live."""

from collections.abc import Mapping
from datetime import date, timedelta
from itertools import groupby
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.running import Metrics
from relcascade.errors import UserError
from relcascade.marts.labels import PAIR
from relcascade.warehouse.frames import Rows, few_rows
from relcascade.warehouse.published import DAILY_NDCG, LABELS, PUBLISHED, PUBLISHED_DAYS
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.table import Table
from relcascade.warehouse.working import PAIRS, RESULTS

_DEFAULT_DAYS = 14


def _spans(days: list[date]) -> str:
    runs = [[day for _, day in run] for _, run in groupby(enumerate(days), lambda each: each[1].toordinal() - each[0])]
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def published_metrics(warehouse: Warehouse, day: Mapping[str, Any]) -> Metrics:
    """From a row of `published_days`. A day of format 1 has none, and takes those of the settings."""
    return Metrics.model_validate_json(day["metrics"]) if day["metrics"] else warehouse.settings.metrics


class Period:
    def __init__(self, warehouse: Warehouse, published: Rows) -> None:
        self.warehouse, self.published = warehouse, published
        self.days: list[date] = [row["day"] for row in published]
        self._frames: dict[Table, DataFrame] = {}

    @classmethod
    def between(cls, warehouse: Warehouse, first: date | None, last: date | None, days: int | None = None) -> "Period":
        """Both ends are included. By default the last is the latest published day, and there are 14 `days`."""
        published = sorted(few_rows(warehouse.read(PUBLISHED_DAYS)), key=lambda row: row["day"])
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
        """The one release of all the days. Another would move every figure, whatever the rankers did."""
        releases = dict.fromkeys(row["release"] for row in self.published)
        if len(releases) > 1:
            days = {name: [row["day"] for row in self.published if row["release"] == name] for name in releases}
            raise UserError(
                "These days were labelled by different releases, so their figures can't be compared: "
                + "; ".join(f"{name} on {_spans(its_days)}" for name, its_days in days.items())
                + ". Narrow --from and --to, or label them again with `relcascade backfill`."
            )
        if len({published_metrics(self.warehouse, row).gain for row in self.published}) > 1:
            raise UserError(f"metrics.gain changed within {self}. Narrow the days, or run `relcascade backfill`.")
        return next(iter(releases))

    @property
    def metrics(self) -> Metrics:
        """As the last day was published."""
        return published_metrics(self.warehouse, self.published[-1])

    def read(self, table: Table) -> DataFrame:
        if table not in self._frames:
            self._frames[table] = self._live_rows(table)
        return self._frames[table]

    def _live_rows(self, table: Table) -> DataFrame:
        """A day that a newer run is replacing, or died in replacing, is read as it stood before."""
        is_live = F.col("run_id").isin([row["run_id"] for row in self.published])
        rows = self.warehouse.read_frozen(table).where(F.col("day").isin(self.days))
        live = rows.where(is_live)
        if table in PUBLISHED:
            replaced = {day for (day,) in rows.where(~is_live).select("day").distinct().collect()}
            for row in [row for row in self.published if row["day"] in replaced]:
                live = live.union(self.warehouse.read_replaced(table, day=row["day"], run_id=row["run_id"]))
        return live

    def graded_results(self) -> DataFrame:
        """`results`, with each one's label and product text where it has them."""
        key = ["day", *PAIR]
        labels = self.read(LABELS).select(*key, "grade", "confidence", "probabilities", "decided_by")
        texts = self.read(PAIRS).select(*key, "product_text")
        return self.read(RESULTS).join(labels, key, "left").join(texts, key, "left")

    def top_results(self, lists: Rows, count: int) -> list[Rows]:
        """The first results of a few lists, each named by `day`, `ranker`, `locale` and `normalized_query`."""
        key = ("day", "ranker", "locale", "normalized_query")
        wanted = (F.col("position") <= count) & F.col("normalized_query").isin([each[key[-1]] for each in lists])
        columns = ("position", "product_id", "product_text", "grade", "confidence", "decided_by")
        results = self.graded_results().where(wanted & F.col("day").isin([each["day"] for each in lists]))
        rows = few_rows(results.select(*key, *columns).orderBy("position"))
        return [
            [{name: row[name] for name in columns} for row in rows if all(row[name] == each[name] for name in key)]
            for each in lists
        ]

    def require_rankers(self, *names: str) -> None:
        known = sorted(name for (name,) in self.read(DAILY_NDCG).select("ranker").distinct().collect())
        if unknown := [name for name in names if name not in known]:
            raise UserError(f"There is no ranker '{unknown[0]}' on {self}. The rankers are: {', '.join(known)}.")

    def cut_off(self, k: int | None) -> int:
        """`k` or else the first of the settings, provided that every day was published with it."""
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
