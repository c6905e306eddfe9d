"""Measures how far a new release moves the metrics on unchanged lists, so that a trend can go on across it."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa

from relcascade.analysis.queries import Graded, query_ids
from relcascade.cascade.policy import Policy
from relcascade.config.stages import HUMAN
from relcascade.errors import UserError
from relcascade.metrics.intervals import mean_of
from relcascade.metrics.lists import QUERY
from relcascade.release import Release, Releases
from relcascade.scoring.pairs import stage_probabilities
from relcascade.scoring.stage_models import released_model
from relcascade.tables.history import RELEASE_STEPS
from relcascade.tables.published import PUBLISHED_DAYS, QUERY_NDCG
from relcascade.terminal import number, printable
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_DAYS = 3
_PAIRS_OF_A_DAY = 10_000
_METRICS = ["ndcg", "expected_ndcg", "scaled_dcg", "defect_rate", "mrr", "precision"]


def measure_step(warehouse: Warehouse, release: Release) -> None:
    """Grades the latest published lists again with `release`, and records the step. It changes no published row."""
    if warehouse.read(PUBLISHED_DAYS).isEmpty():
        return
    period = Period.between(warehouse, None, None, _DAYS).since_last_break()
    if (previous := period.published[-1]["release"]) == release.name:
        return
    try:
        rows = _steps(period, Releases(warehouse.settings.storage.releases).load(previous), release)
    except UserError as error:
        log.warning(
            "Release %s is live, but how far it moves the metrics is unknown, so trends will break here. %s "
            "To compare earlier days with later ones, label them again with `relcascade backfill`.",
            release.name,
            error,
        )
        return
    warehouse.replace(
        RELEASE_STEPS, warehouse.rows(RELEASE_STEPS, rows), previous_release=previous, release=release.name
    )
    for row in rows:
        if (row["metric"], row["k"]) == ("ndcg", period.metrics.k[0]):
            log.info(
                "On the same lists of %s, the NDCG@%d of %s reads %.3f with this release, and read %.3f before. "
                "That is a step of %+.3f (±%s).",
                *(period, row["k"], printable(row["ranker"]), row["after"], row["before"]),
                *(row["after"] - row["before"], number(row["margin"])),
            )


def _steps(period: Period, previous: Release, release: Release) -> Rows:
    if (previous.template, previous.scale) != (release.template, release.scale):
        raise UserError("It has another template or scale than the release that labelled the latest day.")
    days = [each for each in (_sample(period.only(day)) for day in period.days) if len(each.labels)]
    if not days:
        raise UserError(f"No labels of {period} are stored.")
    sides = {"before": days, "after": _regraded(period.warehouse, release, days)}
    frames = {
        side: pd.concat(_figures(lists.measure(period.metrics, release.scale, day)) for day, lists in enumerate(graded))
        for side, graded in sides.items()
    }
    figures, rows = pd.concat(frames, axis=1), []
    for (ranker, k), own in figures.groupby(["ranker", "k"]):
        means = own.groupby("day").mean().mean()  # As in `daily_ndcg`, each side leaves out its own nulls.
        for metric in _METRICS:
            step = mean_of((own["after", metric] - own["before", metric]).groupby("query_id").mean())
            if step["mean"] is not None:
                rows.append(
                    {"ranker": ranker, "k": int(k), "metric": metric, "queries": step["queries"]}
                    | {side: float(means[side, metric]) for side in sides}
                    | {"margin": None if step["high"] is None else step["high"] - step["mean"]}
                    | {"first_day": period.days[0], "last_day": period.days[-1]}
                )
    return rows


def _sample(day: Period) -> Graded:
    """The lists of random whole queries, with about `_PAIRS_OF_A_DAY` labels. Every day draws by the same hash."""
    bound = _PAIRS_OF_A_DAY / max(day.published[0]["labels"], 1) * 2.0**64
    drawn = (batch.filter(query_ids(batch) <= bound) for batch in day.scan(QUERY_NDCG, QUERY))
    return Graded.published(day, {query for batch in drawn for query in batch["normalized_query"].to_pylist()})


def _regraded(warehouse: Warehouse, release: Release, days: list[Graded]) -> list[Graded]:
    """Runs the cascade through the score cache, where the next daily run finds the scores. Overrides stay."""
    texts = pa.concat_tables(day.labels.select(["input_key", "normalized_query", "product_text"]) for day in days)
    inputs = texts.to_pandas().rename(columns={"normalized_query": "query"}).drop_duplicates("input_key")

    def score(stage: int, rows: np.ndarray) -> np.ndarray:
        model = released_model(warehouse.settings, release, release.trained_stages[stage])
        return stage_probabilities(warehouse, model, inputs.iloc[rows])

    routed, regraded = Policy.model_validate(release.policy).run(len(inputs), score), []
    for day in days:
        own = day.labels.select(["input_key", "grade", "probabilities", "decided_by"]).to_pandas()
        row = pd.Index(inputs["input_key"]).get_indexer(own["input_key"])
        stays = (own["decided_by"] == HUMAN).to_numpy() | (routed.outcome[row] == "unscorable")
        probabilities = np.where(stays[:, None], np.stack(own["probabilities"]), routed.calibrated[row])
        regraded.append(day.regraded(np.where(stays, own["grade"], routed.grade[row]), probabilities))
    return regraded


def _figures(measured: pa.Table) -> pd.DataFrame:
    rows = measured.select(["ranker", "k", "day", *_METRICS]).to_pandas().assign(query_id=query_ids(measured))
    return rows.set_index(["ranker", "k", "day", "query_id"])
