"""What counts once ratings are stored."""

import json
from datetime import UTC, datetime

import pandas as pd

from relcascade.judgments.imports import import_ratings
from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.ratings import read_ratings
from relcascade.training.examples import labelled_inputs
from relcascade.warehouse.human_labels import HumanLabels
from tests.judgments.files import SCALES, task
from tests.kit import make_settings


def load(warehouse, path, text):
    path.write_text(text)
    file = RatingFile(path)
    return import_ratings(warehouse, file, *read_ratings(file, warehouse.settings, datetime.now(UTC)))


def test_each_rater_has_one_vote_which_is_their_latest(warehouse, tmp_path):
    repeated = [task(1, "Bad"), task(1, "Bad"), task(2, "Good"), task(3, "Good")]
    revised = [task(1, "Excellent", "2026-01-08T00:00:00Z", "3"), task(1, "Bad", "2026-01-07T00:00:00Z", "3")]
    unnamed = [task(None, name, product="4") for name in ("Okay", "Okay", "Excellent")]
    load(warehouse, tmp_path / "tasks.json", json.dumps(repeated + revised + unnamed))
    overrides = HumanLabels(warehouse).overrides(warehouse.settings.template)
    assert dict(overrides.select("product_id", "grade").collect()) == {"2": 3, "3": 4, "4": 2}


def test_a_file_corrected_for_a_new_scale_is_no_repeat_and_keeps_its_own_titles(new_warehouse, tmp_path):
    def book(scale, rating):
        pairs = [
            {"query_text": "pan", "doc_id": product, "document_fields": fields, "judgements": [{"rating": rating}]}
            for product, fields in (("1", '{"title": "Rated Pan"}'), ("2", None))
        ]
        return json.dumps({"scale": scale, "query_doc_pairs": pairs})

    pd.DataFrame({"product_id": ["1", "2"], "title": ["New Pan", "Pot"]}).to_parquet(tmp_path / "products.parquet")
    sources = {"results": {"table": "log"}, "products": {"path": "products.parquet"}}
    before = new_warehouse(make_settings(tmp_path, sources=sources))
    after = new_warehouse(make_settings(tmp_path, sources=sources, scale=SCALES["named 1 to 4"]))
    assert load(before, tmp_path / "a.json", book([0, 1, 2, 3, 4], 2))
    assert [load(after, tmp_path / "a.json", book([1, 2, 3, 4], 3)) for _ in range(2)] == [True, False]
    inputs = labelled_inputs(after, "train", "fit", "certify")
    assert dict(zip(inputs["product_text"], inputs["grade"], strict=True)) == {"Rated Pan": 2, "Pot": 2}
