"""Gathers what the tables hold about one query: its lists on two days, their labels, and people's ratings."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from relcascade.analysis.explain.stages import retrace, stored_answers, text_read
from relcascade.analysis.queries import Graded, query_ids
from relcascade.errors import UserError
from relcascade.folders import Folder
from relcascade.metrics.lists import QUERY
from relcascade.models.text import normalize_locale, normalize_query
from relcascade.release import Releases
from relcascade.tables.history import HUMAN_LABELS
from relcascade.tables.published import LABELS, QUERY_NDCG, ROOT_CAUSES
from relcascade.tables.working import REJECTED_ROWS, RESULTS
from relcascade.terminal import day_spans
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period, measurement_change

Figures = dict[str, Any]

_ALL_PLACES = 2**31 - 1
_LABEL = ("product_text", "grade", "confidence", "probabilities", "decided_by")
_CAUSE = ("cause", "blamed_product_id", "better_product_id", "better_text", "unsure")


@dataclass(frozen=True)
class Question:
    query: str
    product_id: str | None = None
    day: date | None = None  # By default, it is the latest day that has the query, or the pair.
    ranker: str | None = None
    locale: str | None = None


class _Day:
    """One query on one published day."""

    def __init__(self, period: Period, day: date, key: Mapping[str, str], k: int) -> None:
        self.period, where = period.only(day), {name: [key[name]] for name in QUERY}
        self._id = query_ids(pa.Table.from_pylist([key]))[0]
        self._graded = Graded.published(self.period, [key["normalized_query"]]).only([self._id])
        capped = {row["product_id"]: row for row in self.period.rows(LABELS, ["product_id", "capped"], **where)}
        self.labels = {row["product_id"]: row | capped[row["product_id"]] for row in self._graded.labels.to_pylist()}
        self.figures = {row["ranker"]: row for row in self.period.rows(QUERY_NDCG, k=[k], **where)}
        self.causes = {row["ranker"]: row for row in self.period.rows(ROOT_CAUSES, **where)}

    def shown(self, ranker: str) -> Rows:
        """The ranker's commonest list, to its end."""
        return self._graded.top_results(ranker, self._id, _ALL_PLACES) if ranker in self.figures else []


def explain(period: Period, question: Question) -> Figures:
    """`period` holds the days to look in. The list is compared with that of the query's latest earlier day."""
    key, day = _find(period, question)
    period = Period.between(period.reader, None, day)
    seen = period.rows(QUERY_NDCG, ["day"], **{name: [key[name]] for name in QUERY})
    earlier = max((row["day"] for row in seen if row["day"] < day), default=None)
    k = period.only(day).cut_off(None)
    now, before = _Day(period, day, key, k), _Day(period, earlier, key, k) if earlier else None
    rankers = [question.ranker] if question.ranker else sorted(now.figures)
    lists = [_list(ranker, now, before, k, question.product_id) for ranker in rankers]
    products = [question.product_id or row["product_id"] for each in lists for row in each["results"] + each["dropped"]]
    products = list(dict.fromkeys(filter(None, [question.product_id, *products])))
    return {
        **key,
        "query": next(iter(now.figures.values()))["query"],
        "product_id": question.product_id,
        "day": day,
        "previous_day": earlier,
        "release": now.period.published[0]["release"],
        "change_of_measure": before
        and measurement_change(period.reader, *before.period.published, *now.period.published),
        "k": k,
        "grade_names": period.settings.scale.names,
        "lists": lists,
        "products": _products(products, key, now, before, in_full=bool(question.product_id)),
    }


def _find(period: Period, question: Question) -> tuple[dict[str, str], date]:
    """Returns the query's key, and the day to explain. For a product that has left the lists, that is its last day."""
    text = normalize_query(pa.array([question.query], pa.string()))[0].as_py()
    if not (rows := period.rows(RESULTS, ["day", "ranker", "locale", "product_id"], normalized_query=[text])):
        raise UserError(f"The log of {period} has no search for {text!r}. {_suggestion(period, text)}")
    locale = question.locale and normalize_locale(question.locale)
    wanted = {"product_id": question.product_id, "locale": locale, "ranker": question.ranker, "day": question.day}
    for name, value in wanted.items():
        known = {row[name] for row in rows}
        if value is None or value in known:
            rows = [row for row in rows if value in (None, row[name])]
        elif name == "product_id":
            raise UserError(
                f"The product {value!r} was not shown for {text!r} on {period}. "
                "To see the ids of those that were, leave the product out."
            )
        else:
            raise _choose(name, known)
    day = max(row["day"] for row in rows)
    if len(locales := {row["locale"] for row in rows if row["day"] == day}) > 1:
        raise _choose("locale", locales)
    return {"locale": locales.pop(), "normalized_query": text}, day


def _choose(option: str, known: set[Any]) -> UserError:
    choices = day_spans(sorted(known)) if option == "day" else ", ".join(map(repr, sorted(known)))
    return UserError(f"For this query, give --{option} one of: {choices}.")


def _suggestion(period: Period, text: str) -> str:
    """Looks for near spellings among the last day's queries that share the start of a word with this one."""
    starts, near = [word[:3] for word in text.split()[:5]], set[str]()
    for batch in period.only(period.days[-1]).scan(QUERY_NDCG, ["normalized_query"]):
        for start in starts:
            sharing = batch.filter(pc.match_substring(batch["normalized_query"], start))["normalized_query"]
            near.update(sharing[:2000].to_pylist())
        near = set(get_close_matches(text, near))
    advice = "To look at earlier days, give --day. A query that [budget] skips is not stored."
    return f"Did you mean {' or '.join(map(repr, get_close_matches(text, near)))}? {advice}" if near else advice


def _list(ranker: str, now: _Day, before: _Day | None, k: int, product_id: str | None) -> Figures:
    """The top k or, given a product, only its own place. `dropped` holds the results that have left those."""
    shown, earlier = now.shown(ranker), before.shown(ranker) if before else []
    places, earlier_places = ({row["product_id"]: row["position"] for row in rows[::-1]} for rows in (shown, earlier))

    def is_asked(row: Figures) -> bool:
        return bool(row["product_id"] == product_id if product_id else row["position"] <= k)

    results = [
        {name: row[name] for name in ("position", "share", "product_id")}
        | {"previous_position": row["product_id"] and earlier_places.get(row["product_id"])}
        for row in filter(is_asked, shown)
    ]
    dropped = [
        {
            "position": places.get(row["product_id"]),
            "product_id": row["product_id"],
            "previous_position": row["position"],
        }
        for row in filter(is_asked, earlier)
        if row["product_id"] not in (None, *(each["product_id"] for each in results))
    ]
    figures, previous = now.figures[ranker], before.figures.get(ranker) if before else None
    names = ("impressions", "ndcg", "zero_result_rate")
    return {
        "ranker": ranker,
        **{name: figures[name] for name in names},
        "previous": previous and {name: previous[name] for name in names},
        **{name: now.causes.get(ranker, {}).get(name) for name in _CAUSE},
        "results": results,
        "dropped": dropped,
    }


def _products(ids: list[str], key: Mapping[str, str], now: _Day, before: _Day | None, in_full: bool) -> Figures:
    """Each product's label, its way through the cascade, and its ratings. `in_full` adds the text that stages read."""
    releases, name = Releases(now.period.settings.storage.releases), now.period.published[0]["release"]
    release = releases.load(name) if name in releases.names() else None
    labels = {each: now.labels[each] for each in ids if each in now.labels}
    answers = stored_answers(now.period, release, [row["input_key"] for row in labels.values()]) if release else {}
    ratings, reasons = _ratings(now.period, key), _rejections(now.period, key, set(ids) - set(labels))
    products = {}
    for each in ids:
        label, previous = labels.get(each), before.labels.get(each) if before else None
        stages = retrace(release, answers, label) if release and label else []
        if release and label and in_full:
            for visit in stages:
                model = Folder(releases.stage_location(release, visit["stage"]))
                visit["read"] = text_read(model, key["normalized_query"], label["product_text"])
        products[each] = {
            "label": label and {name: label[name] for name in _LABEL},
            "previous_label": previous and {name: previous[name] for name in _LABEL},
            "rejected": reasons.get(each),
            "stages": stages,
            "ratings": [rating for rating in ratings if rating["product_id"] == each],
        }
    return products


def _ratings(day: Period, key: Mapping[str, str]) -> Rows:
    """Every imported rating of the query, the oldest first, graded on the present scale."""
    has_locales = bool(day.settings.sources.results.columns.locale)
    rows = day.reader.rows(HUMAN_LABELS, normalized_query=[key["normalized_query"]])
    return [
        {name: row[name] for name in ("product_id", "rating", "rater", "purpose", "file", "labelled_at")}
        | {"grade": day.settings.scale.grade(row["rating"])}
        for row in sorted(rows, key=lambda row: (row["imported_at"], row["labelled_at"], row["row"]))
        if not has_locales or normalize_locale(row["locale"]) == key["locale"]
    ]


def _rejections(day: Period, key: Mapping[str, str], ids: set[str]) -> dict[str, str]:
    """Why each of these products has no label, where `rejected_rows` names it."""
    if not ids:
        return {}
    rows = day.arrow(REJECTED_ROWS, ["query", "product_id", "reason"], product_id=ids, locale=[key["locale"]])
    rows = rows.filter(pc.equal(normalize_query(rows["query"]), key["normalized_query"]))
    return {row["product_id"]: row["reason"] for row in rows.to_pylist()}
