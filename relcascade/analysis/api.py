"""The public functions that measure and compare rankers' results before launch, without Spark."""

from collections.abc import Mapping
from typing import Literal

import pandas as pd
from pydantic import ValidationError

from relcascade.analysis.comparison.result import Comparison
from relcascade.analysis.comparison.sides import SIDES, Sides
from relcascade.analysis.ranked_lists import Results, graded_lists, valid_rows
from relcascade.config.running import Budget, Metrics
from relcascade.config.settings import load_settings, settings_path
from relcascade.errors import UserError
from relcascade.formats.ranked import Given, Layout, Source
from relcascade.formats.sheets import read_sheet
from relcascade.metrics.lists import QUERY
from relcascade.scoring.in_process import Cascade
from relcascade.tables.published import QUERY_NDCG, ROOT_CAUSES

Gain = Literal["exponential", "linear"]

_OF_THE_DAILY_RUN = ("day", "run_id", "release", "slices", "slice_shares", "audited", "human_ndcg")


def _rules(k: int | None, gain: Gain | None, depth: int | None) -> tuple[Metrics, int | None]:
    """Fills in what the caller left open from the project's settings, if there is a project."""
    settings = load_settings() if settings_path().is_file() else None
    metrics, budget = (settings.metrics, settings.budget) if settings else (Metrics(), Budget())
    try:
        chosen = {"k": metrics.k[:1] if k is None else (k,), "gain": gain or metrics.gain}
        metrics = Metrics.model_validate(metrics.model_dump() | chosen)
    except ValidationError as error:
        raise UserError("Give a k from 1 to 1000, and 'exponential' or 'linear' as the gain.") from error
    if depth is not None and depth < metrics.k[0]:
        raise UserError(f"The depth must be at least k, which is {metrics.k[0]}, or NDCG would lack grades.")
    return metrics, depth or (budget.top_k and max(budget.top_k, metrics.k[0]))


def measure(
    results: Given,
    cascade: Cascade | None = None,
    *,
    products: Given | None = None,
    columns: Mapping[str, str] | None = None,
    k: int | None = None,
    gain: Gain | None = None,
    depth: int | None = None,
) -> pd.DataFrame:
    """Returns one row for each ranker and query, with the columns of the tables `query_ndcg` and `root_causes`.

    `results` has `query`, `position`, `product_id` and `title`, and may have `ranker`, `locale` and `impressions`.
    The other arguments are those of `compare`.
    """
    cascade, (metrics, depth) = cascade or Cascade.load(), _rules(k, gain, depth)
    layout = Layout(cascade.release.template.fields, columns or {})
    source = layout.results(results, "`results`")
    rows = valid_rows(source)
    rows = rows.assign(ranker=rows["ranker"].replace("", "default") if "ranker" in rows else "default")
    lists = graded_lists(
        cascade, [Results(source, rows)], None if products is None else layout.products(products), depth
    )
    names = [name for name in QUERY_NDCG.types | ROOT_CAUSES.types if name not in _OF_THE_DAILY_RUN]
    return lists.measure(metrics, cascade.release.scale).select(names).to_pandas()


def compare(
    old: Given,
    new: Given,
    cascade: Cascade | None = None,
    *,
    products: Given | None = None,
    queries: Given | None = None,
    audit: Given | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    k: int | None = None,
    gain: Gain | None = None,
    depth: int | None = None,
    losses: int = 5,
) -> Comparison:
    """Measures the results of a `new` ranker against those of an `old` one. Each table is a DataFrame or a file.

    Both have `query`, `position`, `product_id` and `title`, or the names that `columns` maps those to. `products`
    supplies missing titles. `queries` lists the queries that were run, with their `impressions`. `audit` is a
    `Comparison.sheet` that people have filled in. `depth` is the last place to grade. The default `cascade` is the
    project's live release, and `k` and `gain` default to its settings.
    """
    cascade, (metrics, depth) = cascade or Cascade.load(), _rules(k, gain, depth)
    layout, scale = Layout(cascade.release.template.fields, columns or {}, encoding), cascade.release.scale
    sheet = None if audit is None else read_sheet(audit, encoding)
    asked = None if queries is None else layout.queries(queries)
    sources = [layout.results(given, name, asked) for given, name in ((old, "old"), (new, "new"))]
    results, alone = _on_the_same_queries(sources, asked)
    lists = graded_lists(cascade, results, None if products is None else layout.products(products), depth)
    first, second = (source.name for source in sources)
    names = (first, second) if first != second else ("old", "new")
    comparison = Comparison(Sides.of_lists(lists, names, cascade.release.name, metrics, scale), losses, sheet)
    comparison.figures |= {f"only_{side}": figures for side, figures in zip(SIDES, alone, strict=True)}
    return comparison


def _on_the_same_queries(sources: list[Source], asked: Source | None) -> tuple[list[Results], list[dict[str, float]]]:
    """Gives each side an empty list for any query that it lacks. Also counts the queries that only one side has."""
    tables = [valid_rows(source) for source in (*sources, *filter(None, [asked]))]
    for source, rows in zip(sources, tables, strict=False):
        if "ranker" in rows and len(rankers := rows["ranker"].unique()) > 1:
            raise UserError(
                f"{source.name} mixes the rankers {rankers[0]!r} and {rankers[1]!r}. Give each its own file."
            )
    if len({rows["locale"].any() for rows in tables if len(rows)}) > 1:
        raise UserError(
            "Only some of the tables have locales, so their queries can't match. Give all a column `locale`."
        )
    every = pd.concat([rows[[*QUERY, "query", "impressions"]] for rows in tables if len(rows)] or tables[:1])
    every = every.groupby(QUERY).agg({"query": "first", "impressions": "max"})
    has = [every.index.isin(pd.MultiIndex.from_frame(rows[QUERY])) for rows in tables[:2]]
    if is_weighted := bool(asked and tables[2]["impressions"].notna().any()):
        every.update(tables[2].groupby(QUERY)["impressions"].sum(min_count=1))
    results, alone, traffic = [], [], every["impressions"].fillna(1)
    for side, source, rows, own, other in zip(SIDES, sources, tables, has, reversed(has), strict=False):
        if rows["impressions"].isna().all():
            rows = rows.drop(columns="impressions").join(traffic, QUERY)
        elif is_weighted:  # The file's own counts still share out each place, but the query's weight is the given one.
            at_place = rows.fillna({"impressions": 1}).groupby([*QUERY, "position"], dropna=False)["impressions"].sum()
            factor = (traffic / at_place.groupby(QUERY).max().where(lambda searches: searches > 0)).rename("factor")
            rows = rows.assign(impressions=rows["impressions"].fillna(1) * rows.join(factor, QUERY)["factor"])
        empty = every[~own].reset_index().assign(product_id="").set_axis(range(-1, -1 - (~own).sum(), -1))
        rows = pd.concat([part for part in (rows, empty) if len(part)] or [rows]).reindex(columns=rows.columns)
        results.append(Results(source, rows.assign(ranker=side)))
        only = traffic[own & ~other]
        share = float(only.sum() / (traffic[own].sum() or 1))
        alone.append({"queries": len(only), "impressions": float(only.sum()), "traffic_share": share})
    return results, alone
