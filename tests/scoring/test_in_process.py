import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from transformers import AutoModelForSequenceClassification

import relcascade
from relcascade.cli.label import label
from relcascade.errors import UserError
from tests.judgments.files import read as read_back
from tests.kit import add_release, colour_examples, make_settings

PAIRS = colour_examples(40).rename(columns={"product_text": "title"})[["query", "title"]]


@pytest.fixture(scope="module")
def release(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("label")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELCASCADE_CACHE", str(folder / "cache"))
        yield folder / "releases" / add_release(make_settings(folder), models).name


@pytest.fixture(scope="module")
def cascade(release):
    return relcascade.Cascade.load(release)


def test_rows_keep_their_order_index_and_columns(cascade):
    frame = pd.concat([PAIRS, PAIRS[::-1].assign(query=lambda rows: " " + rows["query"].str.upper())]).assign(grade=9)
    labelled = cascade.label(frame)
    assert list(labelled) == ["query", "title", "input_grade", "grade", "grade_name", "confidence", "decided_by"]
    assert labelled["grade_name"].tolist() == [cascade.release.scale.names[grade] for grade in labelled["grade"]]
    assert labelled.index.equals(frame.index)
    assert list(frame) == ["query", "title", "grade"]
    assert set(labelled["decided_by"]) == {"encoder", "middle", "large", "vote"}
    assert labelled["confidence"][:40].tolist() == labelled["confidence"][40:][::-1].tolist()


def test_threads_that_share_a_cascade_get_the_labels_that_they_would_get_alone(release):
    shared, parts = relcascade.Cascade.load(release, cache=False), [PAIRS[n : n + 8] for n in range(32)]
    with ThreadPoolExecutor(4) as pool:
        together = pd.concat(pool.map(shared.label, parts))
    pd.testing.assert_frame_equal(together, pd.concat(map(shared.label, parts)))


@pytest.mark.parametrize(("room", "loads"), [(3, 3), (1, 6)])
def test_models_stay_loaded_between_calls_if_they_fit(release, cascade, monkeypatch, room, loads):
    expected, fresh, loaded = cascade.label(PAIRS), relcascade.Cascade.load(release, cache=False), []
    load = AutoModelForSequenceClassification.from_pretrained

    def load_if_it_fits(folder, **options):
        if len(fresh._scorers) >= room:
            raise torch.OutOfMemoryError
        loaded.append(options["use_kernels"])
        return load(folder, **options)

    monkeypatch.setattr(AutoModelForSequenceClassification, "from_pretrained", load_if_it_fits)
    for _ in range(2):
        pd.testing.assert_frame_equal(fresh.label(PAIRS), expected)
    assert loaded == [False] * loads  # No load asks for kernels from the hub.


def test_a_bad_row_gets_its_reason_and_spoils_no_other(cascade):
    rows = [(None, "red"), ("sofa", " "), ("sofa", np.nan), ("a" * 501, "red"), ("sofa", "poison"), (12, b"red")]
    labelled = cascade.label(pd.DataFrame(rows, columns=["Query", "TITLE"]))
    reasons = ["blank_query", "blank_title", "blank_title", "query_too_long", "unscorable"]
    assert labelled["decided_by"][:5].tolist() == [f"rejected:{reason}" for reason in reasons]
    for name in ("grade", "grade_name", "confidence"):
        assert labelled[name].isna().tolist() == [True] * 5 + [False]


def test_no_rows_give_no_labels_and_a_missing_column_is_named(cascade):
    assert cascade.label(PAIRS[:0]).shape == (0, 6)
    with pytest.raises(UserError, match="one column 'title'"):
        cascade.label(PAIRS[["query"]])


def test_a_release_is_found_by_folder_or_name(release, tmp_path, monkeypatch):
    settings = tmp_path / "relcascade.toml"
    settings.write_text(
        f"storage.releases = '{release.parent}'\nsources = {{results.table = 'a', products.table = 'b'}}\n"
        "[[stages]]\nname = 'a'\nmodel = 'b'"
    )
    monkeypatch.setenv("RELCASCADE_CONFIG", str(settings))
    for given in (None, release.name, release.parent, str(release)):
        assert relcascade.Cascade.load(given).release.name == release.name
    for given in ("latest", release.parent / "latest"):
        with pytest.raises(UserError, match="no release 'latest'"):
            relcascade.Cascade.load(given)


@pytest.mark.parametrize("source", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("target", [".csv", ".jsonl", ".parquet"])
def test_each_format_gives_the_grades_that_python_does(cascade, release, tmp_path, source, target):
    frame = pd.concat([PAIRS, pd.DataFrame({"query": ["null"], "title": [""]})], ignore_index=True).assign(sku="007")
    path, out = tmp_path / f"in{source}", tmp_path / f"out{target}"
    if source == ".csv":
        path.write_text("My pairs\n\n" + frame.to_csv(index=False, sep=";"), encoding="utf-16")
    elif source == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_parquet(path)
    label(path, out, str(release))
    read = {
        ".csv": lambda: pd.read_csv(out, dtype={"sku": str}, keep_default_na=False, na_values={"grade": ""}),
        ".jsonl": lambda: pd.read_json(out, lines=True, dtype=False),
        ".parquet": lambda: pd.read_parquet(out),
    }[target]()
    expected = cascade.label(frame)
    for name in ("query", "title", "sku", "decided_by"):
        assert read[name].tolist() == expected[name].tolist()
    assert read["grade"].fillna(-1).tolist() == expected["grade"].fillna(-1).tolist()
    options = {"columns": {"product_id": "sku"}}
    with pytest.raises(UserError, match="not from people"):
        read_back(out, **options)
    assert read_back(out, reviewed=True, **options)["grade"].tolist() == expected["grade"].dropna().tolist()


def test_other_columns_keep_their_types_and_formulas_stay_text(release, tmp_path):
    table = pa.table({"query": ["=sofa"] * 2, "title": ["red"] * 2, "n": pa.array([2**60 + 1, None]), "l": [[1], []]})
    pq.write_table(table, tmp_path / "in.parquet")
    for name in ("out.parquet", "out.jsonl", "out.csv"):
        label(tmp_path / "in.parquet", tmp_path / name, str(release))
    assert pq.read_table(tmp_path / "out.parquet").select(table.column_names).to_pylist() == table.to_pylist()
    assert pd.read_parquet(tmp_path / "out.parquet")["grade"].notna().all()
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0]).items() >= table.to_pylist()[0].items()
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith(f"'=sofa,red,{2**60 + 1},[1],")


def test_probabilities_are_written_as_lists_and_agree_with_the_confidence(release, tmp_path):
    pd.concat([PAIRS, PAIRS[:1].assign(title="")]).to_csv(tmp_path / "in.csv", index=False)
    for name in ("out.jsonl", "out.parquet"):
        label(tmp_path / "in.csv", tmp_path / name, str(release), probabilities=True)
    for *rows, rejected in (
        map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()),
        pq.read_table(tmp_path / "out.parquet").to_pylist(),
    ):
        assert [row["probabilities"][row["grade"]] for row in rows] == pytest.approx([r["confidence"] for r in rows])
        assert rejected["probabilities"] is None


def test_odd_json_fields_reach_parquet(release, tmp_path):
    lines = [
        r'{"query": 3.10, "title": "red \ud83d", "tags": {}, "id": 1, "Grade": 0.5}',
        r'{"query": "\\ud83d \ud83d\ude00", "title": NaN, "tags": {}, "id": "b", "Grade": 1.50}',
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    label(tmp_path / "in.jsonl", tmp_path / "out.parquet", str(release))
    read = pd.read_parquet(tmp_path / "out.parquet").to_dict("list")
    assert (read["title"], read["query"][1]) == (["red \ufffd", None], "\\ud83d \U0001f600")
    assert (read["tags"], read["id"], read["input_Grade"]) == (["{}", "{}"], ["1", "b"], [0.5, 1.5])
    assert read["decided_by"][1] == "rejected:blank_title"


@pytest.mark.parametrize(("output", "message"), [("out.doc", "ends in .csv"), ("no/out.csv", "missing or read-only")])
def test_a_bad_output_is_refused_before_any_work(tmp_path, output, message):
    with pytest.raises(UserError, match=message):
        label(tmp_path / "unread.csv", tmp_path / output)


@pytest.mark.slow
def test_the_command_shows_progress_and_needs_neither_java_nor_a_project(release, tmp_path):
    PAIRS.to_csv(tmp_path / "in.csv", index=False)
    command = [Path(sys.executable).with_name("relcascade"), "label", "in.csv", "--output", "out.csv"]
    environment = os.environ | {"JAVA_HOME": str(tmp_path), "RELCASCADE_CACHE": str(tmp_path)}
    done = subprocess.run(
        [*command, "--release", release], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "encoder: 100%" in done.stderr
    assert "Wrote 40 rows" in done.stderr
