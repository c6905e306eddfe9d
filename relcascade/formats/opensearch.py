"""Judgment lists of OpenSearch's Search Relevance Workbench."""

import json
import logging
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from relcascade.formats.origin import MADE_BY, MODEL_NOTE, OUR_MODEL
from relcascade.formats.reading import cell_text
from relcascade.formats.writing import text_file

log = logging.getLogger(__name__)

# The Workbench loses an import of over 10,000 ratings. For a safety margin, each query counts as an entry too.
MAX_ENTRIES = 10_000
# This column numbers the judgment lists in a search response, because each list may have its own scale.
LIST = "relcascade_list"
_IMPORTED = "IMPORT_JUDGMENT"
_ORIGINS = {"LLM_JUDGMENT": "an LLM", "UBI_JUDGMENT": "clicks"}


def write_judgments(rows: Iterator[dict[str, Any]], path: Path) -> None:
    """Writes bodies for `PUT _plugins/_search_relevance/judgments` to `path`, then `NAME.part2.json` and so on."""
    files = []
    for number, queries in enumerate(_lists(rows), start=1):
        files.append(path if number == 1 else path.with_stem(f"{path.stem}.part{number}"))
        body = {"name": f"{files[-1].stem} ({MODEL_NOTE})", "description": MODEL_NOTE, "type": _IMPORTED}
        with text_file(files[-1]) as out:
            out.write(json.dumps(body | {"judgmentRatings": queries}) + "\n")
    if len(files) > 1:
        log.warning(
            "OpenSearch takes at most %s ratings in one import, so the labels are in %d files, from %s to %s. "
            "Import each of them.",
            *(f"{MAX_ENTRIES:,}", len(files), files[0], files[-1]),
        )


def _lists(rows: Iterator[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Splits the ratings into lists of at most `MAX_ENTRIES`. A query is split only if it exceeds that alone."""
    queries: list[dict[str, Any]] = []
    entries = 0
    for query, pairs in groupby(rows, lambda row: row["query"]):
        ratings = [{"docId": pair["product_id"], "rating": f"{pair['grade']:.3f}"} for pair in pairs]
        for start in range(0, len(ratings), MAX_ENTRIES - 1):
            part = ratings[start : start + MAX_ENTRIES - 1]
            if entries + 1 + len(part) > MAX_ENTRIES:
                yield queries
                queries, entries = [], 0
            queries.append({"query": query, "ratings": part})
            entries += 1 + len(part)
    yield queries


def read_ratings(document: Any) -> pd.DataFrame:
    """Reads one judgment list, or the search response in which the Workbench returns several."""
    lists = [hit["_source"] for hit in document["hits"]["hits"]] if "hits" in document else [document]
    rows = [
        [*map(cell_text, (entry["query"], rating["docId"], rating["rating"])), _origin(judgments), number]
        for number, judgments in enumerate(lists)
        for entry in judgments["judgmentRatings"]
        for rating in entry["ratings"]
    ]
    return pd.DataFrame(rows, range(1, len(rows) + 1), ["query", "product_id", "grade", MADE_BY, LIST], dtype=object)


def _origin(judgments: Any) -> str:
    if (kind := judgments.get("type") or _IMPORTED) != _IMPORTED:
        return _ORIGINS.get(kind, f"a list of the type {kind!r}")
    return OUR_MODEL if MODEL_NOTE in f"{judgments.get('name')} {judgments.get('description')}" else ""
