"""Turns rankers' results, from files or DataFrames, into graded lists by the rules of the daily run."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from relcascade.analysis.queries import Graded
from relcascade.config.data import Template
from relcascade.errors import UserError
from relcascade.formats.ranked import Source
from relcascade.metrics.lists import QUERY
from relcascade.metrics.typical import TYPICAL_COLUMNS
from relcascade.models.text import normalize_locale, normalize_query, product_text, query_rejections
from relcascade.scoring.in_process import Cascade
from relcascade.tables.arrow import arrow_schema
from relcascade.tables.published import LABELS
from relcascade.tables.working import RESULTS
from relcascade.terminal import printable

log = logging.getLogger(__name__)

_PRODUCT = ["locale", "product_id"]
_LARGEST_NUMBER = 1e15


def _set_aside(source: Source, reasons: pd.Series, outcome: str) -> None:
    for reason, rows in reasons.groupby(reasons):
        where = f"{len(rows):,} row(s) of {printable(source.name)}, such as row {rows.index[0]}"
        log.warning("%s: %s. %s", reason, where, outcome)


def _numbers(source: Source, name: str, may_be_blank: pd.Series) -> pd.Series:
    """`1,234` could mean two numbers, and so could `1.234` unless another cell shows that points are decimal."""
    texts = source.rows[name]
    numbers = pd.to_numeric(texts.str.replace(r",(\d\d?)$", r".\1", regex=True), errors="coerce").astype(float)
    grouped = texts.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}")
    if grouped.any() and not texts[~grouped].str.contains(".", regex=False).any():
        numbers = numbers.mask(grouped)
    if (bad := ~numbers.between(0, _LARGEST_NUMBER) & ~(may_be_blank & (texts == ""))).any():
        raise UserError(
            f"Row {texts.index[bad][0]} of {source.name} has the {name} {texts[bad].iloc[0][:40]!r}. "
            "Give a number from 0 up, such as 1200 or 1.2, with nothing that could be a thousands separator."
        )
    return numbers


def _locales(rows: pd.DataFrame) -> pd.Series | str:
    return (
        rows["locale"].map({text: normalize_locale(text) for text in set(rows["locale"])}) if "locale" in rows else ""
    )


def valid_rows(source: Source) -> pd.DataFrame:
    """The source's rows with `locale`, `normalized_query` and numbers. A bad number is refused, and a bad query is set
    aside. A row without a product and a position is a search that found nothing."""
    rows = source.rows.assign(locale=_locales(source.rows))
    rows["normalized_query"] = normalize_query(pa.array(rows["query"], pa.string())).to_numpy(zero_copy_only=False)
    if "position" in rows:
        rows["position"] = _numbers(source, "position", rows["product_id"] == "")
    rows["impressions"] = _numbers(source, "impressions", rows["query"].notna()) if "impressions" in rows else np.nan
    rules = query_rejections(rows["normalized_query"].str.len())
    reasons = pd.Series(np.select(list(rules.values()), list(rules), ""), rows.index)
    _set_aside(source, reasons[reasons != ""], "They are left out.")
    return rows[reasons == ""]


class Results(NamedTuple):
    source: Source
    rows: pd.DataFrame  # The `valid_rows` of the source, with `ranker`.


def _texts(template: Template, sources: list[Results], products: Source | None) -> list[pd.Series]:
    """For each source, the text of each row's product. A product has one text: the last that the results give it, or
    else that of `products`. The text is null if there is no title."""

    def filled(rows: pd.DataFrame) -> pd.DataFrame:
        if not set(template.fields) <= set(rows):
            return rows[_PRODUCT].assign(text=None)[:0]
        text = product_text(template, {name: pa.array(rows[name], pa.string()) for name in template.fields})
        rows = rows[_PRODUCT].assign(text=text.to_numpy(zero_copy_only=False))
        return rows[rows["text"].notna() & (rows["product_id"] != "")].drop_duplicates(keep="last")

    own = pd.concat([filled(each.rows) for each in sources]).drop_duplicates(keep="last")
    if (changed := own.duplicated(_PRODUCT, keep="last")).any():
        count, example = len(own[changed].drop_duplicates(_PRODUCT)), own[changed]["product_id"].iloc[0]
        log.warning("%s product(s), such as %r, have several titles. The last one is graded.", f"{count:,}", example)
    catalogues = [(own, _PRODUCT)]
    if products:
        key = (
            _PRODUCT
            if "locale" in products.rows and any(each.rows["locale"].any() for each in sources)
            else _PRODUCT[1:]
        )
        listed = filled(products.rows.assign(locale=_locales(products.rows))).drop_duplicates([*key, "text"])
        if (repeated := listed.duplicated(key)).any():
            raise UserError(
                f"{products.name} gives the product {listed[repeated]['product_id'].iloc[0]!r} several titles. "
                "Keep one, or add a column `locale` to it and to the results."
            )
        catalogues.append((listed, key))
    texts = []
    for _, rows in sources:
        found = [
            rows[key].merge(known.drop_duplicates(key, keep="last"), "left", key)["text"] for known, key in catalogues
        ]
        texts.append(found[0].where(found[0].notna(), found[-1]).set_axis(rows.index))
    return texts


def _with_texts(template: Template, sources: list[Results], products: Source | None) -> pd.DataFrame:
    frames = []
    for (source, rows), text in zip(sources, _texts(template, sources, products), strict=True):
        untitled = text.isna() & rows["position"].notna()
        if untitled.sum() > rows["position"].count() / 2:
            raise UserError(
                f"Most products of {source.name} have no title, such as {rows[untitled]['product_id'].iloc[0]!r}. "
                f"Give it the column(s) {', '.join(template.fields)}, or name a table that "
                "has them and the same product ids, with --products (in Python, products=)."
            )
        reasons = (rows["product_id"] == "").map({True: "blank_product_id", False: "blank_title"})
        _set_aside(source, reasons[untitled], "They keep their places, but get no grade and earn nothing.")
        frames.append(rows.assign(product_text=text, impressions=rows["impressions"].fillna(1)))
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def _lists(rows: pd.DataFrame) -> pd.DataFrame:
    """Merges repeated rows, and numbers each list's distinct positions from 1."""
    key = [*QUERY, "ranker", "position", "product_id"]
    spelling = rows.sort_values(["impressions", "query"]).groupby(QUERY)["query"].last()
    lists = rows.groupby(key, dropna=False, as_index=False).agg({"impressions": "sum", "product_text": "first"})
    return lists.join(spelling, QUERY).assign(
        position=lists.groupby(key[:3])["position"].rank("dense").astype("Int32"),
        product_id=lists["product_id"].where(lists["product_id"] != "", None),
        list_id=None,
    )


def graded_lists(cascade: Cascade, sources: list[Results], products: Source | None, depth: int | None) -> Graded:
    """Grades each pair that any ranker showed within the `depth`. Deeper results keep their places, unlabelled."""
    lists = _lists(_with_texts(cascade.release.template, sources, products))
    if lists.empty:
        raise UserError(f"There are no results in {' or '.join(each.source.name for each in sources)}.")
    wanted = lists["product_text"].notna() & (lists["position"].fillna(0) <= (depth or np.inf))
    pairs = lists.loc[wanted, [*QUERY, "product_id", "product_text"]].drop_duplicates()
    labels = pairs.merge(cascade.decide(pairs), on=["normalized_query", "product_text"])
    if unscorable := labels["grade"].isna().sum():
        log.warning("unscorable: %s pair(s). They keep their places, but earn nothing.", f"{unscorable:,}")
    types = arrow_schema(LABELS, [*QUERY, "product_id", "grade", "confidence", "probabilities", "decided_by"])
    return Graded(
        _arrow(lists, arrow_schema(RESULTS, TYPICAL_COLUMNS)),
        _arrow(labels.dropna(subset="grade"), types.append(pa.field("product_text", pa.string()))),
    )


def _arrow(rows: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_pandas(rows, schema, preserve_index=False).replace_schema_metadata()
