"""Judgment lists of OpenSearch's Search Relevance Workbench."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from relcascade.exchange.cells import cell_text
from relcascade.exchange.output import text_file


def write_judgments(rows: Iterator[dict[str, Any]], path: Path) -> None:
    """The body of `PUT _plugins/_search_relevance/judgments`."""
    head = {"name": path.stem, "description": "Model-labelled by relcascade", "type": "IMPORT_JUDGMENT"}
    with text_file(path) as out:
        out.write(json.dumps(head).removesuffix("}") + ', "judgmentRatings": [')
        for number, (query, pairs) in enumerate(groupby(rows, lambda row: row["query"])):
            ratings = [{"docId": pair["product_id"], "rating": f"{pair['grade']:.3f}"} for pair in pairs]
            out.write(("," if number else "") + "\n" + json.dumps({"query": query, "ratings": ratings}))
        out.write("\n]}\n")


def read_ratings(document: Any) -> pd.DataFrame:
    """From such a body, or from the search response in which the Workbench gives lists back."""
    lists = [hit["_source"] for hit in document["hits"]["hits"]] if "hits" in document else [document]
    rows = [
        [cell_text(each) for each in (entry["query"], rating["docId"], rating["rating"])]
        for judgments in lists
        for entry in judgments["judgmentRatings"]
        for rating in entry["ratings"]
    ]
    return pd.DataFrame(rows, range(1, len(rows) + 1), ["query", "product_id", "grade"], dtype=object)
