"""From labels to releases on real Spark and tiny models. The tests share one project and run in order."""

from contextlib import nullcontext
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from relcascade.demo.generate import write_shop
from relcascade.errors import UserError
from relcascade.judgments.imports import import_ratings
from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.ratings import read_ratings
from relcascade.operations.doctor import check_stage
from relcascade.release import Releases
from relcascade.tables.history import RELEASES, STAGE_SCORES
from relcascade.training import promote as releases
from relcascade.training.calibrate import against_live, build_release, promote_if_it_passes
from relcascade.training.distill import label_with_teacher
from relcascade.training.examples import labelled_inputs, training_examples
from relcascade.training.held_out import held_out
from relcascade.training.summaries import describe_release
from relcascade.training.train import train
from relcascade.warehouse.frames import count_by
from relcascade.warehouse.inputs import input_key, label_split
from tests.kit import make_settings, poison, tiny_model


def load(warehouse, path, year=2026):
    file = RatingFile(path)
    return import_ratings(warehouse, file, *read_ratings(file, warehouse.settings, datetime(year, 1, 1, tzinfo=UTC)))


def fit(warehouse, stages=None):
    train(warehouse.settings, lambda _: nullcontext(warehouse), stages or warehouse.settings.stages, distill=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_shop(folder, rated_queries=200, logged_queries=40)
    tiny_model(folder / "base", "bert")
    return folder


@pytest.fixture(scope="module")
def project(folder, new_warehouse):
    def open_with(learning_rate=1e-2, layers=1, **sections):
        training = {"epochs": 4, "learning_rate": learning_rate}
        costly = {"dollars_per_hour": 0.5}
        stages = [
            {"name": "small", "model": "./base", "layers": layers},
            {"name": "large", "model": "./base", "match_marks": True, "training": training, "spark": costly},
        ]
        sources = {"results": {"path": "search_log.parquet"}, "products": {"path": "products.parquet"}}
        return new_warehouse(make_settings(folder, **{"stages": stages, "sources": sources} | sections))

    return open_with


@pytest.fixture(scope="module")
def first(project, folder):
    warehouse = project()
    load(warehouse, folder / "labels.csv")
    fit(warehouse)
    release = build_release(warehouse)
    promote_if_it_passes(warehouse, release)
    return release


def test_few_queries_give_the_largest_stage_alone_and_say_so(first, folder):
    assert (first.stage_names, first.stages[0].relative_cost) == (["large"], 1)
    assert first.evaluation["accuracy"] == first.evaluation["largest_accuracy"] > 0.4
    assert first.evaluation["pairs"] > 400  # Both held-out splits measure it.
    assert "the largest stage runs alone" in describe_release(first)
    assert Releases(folder / "releases").live_name() == first.name


def test_a_stage_is_priced_by_its_time_and_its_hourly_price(first):
    small, large = first.trained_stages
    assert small.dollars_per_pair / small.seconds_per_pair == pytest.approx(0.05 / 3600)
    assert large.dollars_per_pair / large.seconds_per_pair == pytest.approx(0.5 / 3600)
    assert small.relative_cost == pytest.approx(small.seconds_per_pair / large.seconds_per_pair / 10)


def test_doctor_compares_a_stage_on_an_executor_with_the_releases_probabilities(first, project):
    warehouse, (stage,) = project(), first.stages

    def check(reference):
        changed = stage.model_copy(update={"reference": reference})
        return check_stage(warehouse.spark, warehouse.settings, first, changed)

    assert "gives the release's reference probabilities" in check(stage.reference)
    assert "has no reference probabilities" in check(())
    with pytest.raises(UserError, match=r"a probability differs by 0\.010"):
        check(np.add(stage.reference, 0.01).tolist())


def test_a_second_import_adds_nothing_and_no_query_is_in_two_splits(first, project, folder):
    warehouse = project()
    assert not load(warehouse, folder / "labels.csv")
    inputs = labelled_inputs(warehouse, "train", "fit", "certify")
    assert len(inputs) == 2000
    assert (inputs.groupby("query")["split"].nunique().max(), inputs["split"].nunique()) == (1, 3)


def test_distilling_takes_the_logs_pairs_before_any_day_has_run_but_never_a_held_out_query(first, project, folder):
    warehouse = project()
    examples = training_examples(warehouse)
    logged = pd.read_parquet(folder / "search_log.parquet").merge(pd.read_parquet(folder / "products.parquet"))
    texts = logged[["query", "title"]].set_axis(["normalized_query", "product_text"], axis=1)
    columns = {"split": label_split(warehouse.settings.labels.split), "input_key": input_key()}
    pairs = warehouse.spark.createDataFrame(pa.table(texts)).withColumns(columns).toPandas()
    assert pairs["split"].nunique() == 3
    teacher_labels = label_with_teacher(warehouse, examples)
    assert set(teacher_labels["input_key"]) == {*examples["input_key"], *pairs["input_key"][pairs["split"] == "train"]}
    assert teacher_labels["target"].map(sum).tolist() == pytest.approx([1] * len(teacher_labels), abs=1e-5)


def test_without_a_log_distilling_goes_on_with_the_labelled_pairs(first, project):
    warehouse = project(sources={"results": {"table": "not_yet"}, "products": {"table": "not_yet"}})
    examples = training_examples(warehouse)
    assert label_with_teacher(warehouse, examples)["input_key"].tolist() == examples["input_key"].tolist()


def test_a_worse_candidate_is_not_promoted_and_one_stage_is_replaced_alone(first, project, folder):
    warehouse = project(learning_rate=1e-9)
    before = count_by(warehouse.read(STAGE_SCORES), "model_version")
    fit(warehouse, warehouse.settings.stages[1:])
    candidate = build_release(warehouse)
    small, large = (stage.model_version for stage in candidate.trained_stages)
    assert count_by(warehouse.read(STAGE_SCORES), "model_version") == before | {large: before[small]}
    with pytest.raises(UserError, match=f"not promoted.*less accurate.*release promote {candidate.name}"):
        promote_if_it_passes(warehouse, candidate)
    store = Releases(folder / "releases")
    assert store.live_name() == first.name
    releases.promote(warehouse, candidate)
    assert store.live_name() == candidate.name
    releases.roll_back(warehouse)
    assert store.live_name() == first.name
    with pytest.raises(UserError, match="No release was live before"):
        releases.roll_back(warehouse)
    events = [row["event"] for row in warehouse.read(RELEASES).orderBy("happened_at").collect()]
    assert events == ["build", "promote", "build", "promote", "rollback"]


def test_a_recalibration_keeps_the_live_models_and_one_without_a_comparison_is_not_promoted(first, project):
    warehouse = project()
    again = build_release(warehouse, from_live=True)
    assert [stage.model_version for stage in again.trained_stages] == [
        stage.model_version for stage in first.trained_stages
    ]
    assert again.evaluation["against_live"]["difference"] == 0
    for message, against in {
        "could not be compared": None,
        "2.0 points less accurate": {"release": first.name, "difference": -0.02},
        "is certified": {"release": first.name, "difference": 0, "certified": True},
        f"compared with earlier, and {first.name} has become live since": {"release": "earlier", "difference": 0},
    }.items():
        evaluation = again.evaluation | {"against_live": against}
        with pytest.raises(UserError, match=message):
            promote_if_it_passes(warehouse, again.model_copy(update={"evaluation": evaluation}))
    guessing = again.evaluation | {"kappa": 0.05, "kappa_interval": (-0.03, 0.13)}
    with pytest.raises(UserError, match="better than guessing"):
        promote_if_it_passes(warehouse, again.model_copy(update={"evaluation": guessing}))


def test_after_a_change_of_split_the_live_release_is_compared_only_on_queries_that_it_held_out(first, project):
    warehouse = project(labels={"split": {"fit": 0.6}})
    inputs = labelled_inputs(warehouse, "fit", "certify")
    against = against_live(warehouse, inputs, inputs["grade"].to_numpy())
    assert against["pairs"] == first.evaluation["pairs"] < len(inputs) / 2


def test_a_corrected_file_replaces_its_ratings_and_a_new_template_field_needs_a_new_import(project, tmp_path):
    text = "query,product_id,title,brand,grade\nsofa,1,Sofa,Elkin,{}\nsofa,2,Desk,Elkin,1\nsofa,2,Desk,Elkin,3\n"
    plain = project(storage={"namespace": "corrections"})
    branded = project(storage={"namespace": "corrections"}, template={"product": "{title} by {brand}"})
    (tmp_path / "labels.csv").write_text(text.format(0))
    load(plain, tmp_path / "labels.csv")
    with pytest.raises(UserError, match="3 labels were imported without it"):
        labelled_inputs(branded, "train", "fit", "certify")
    (tmp_path / "labels.csv").write_text(text.format(4))
    load(branded, tmp_path / "labels.csv", year=2027)
    inputs = labelled_inputs(branded, "train", "fit", "certify")
    found = {row.product_text: (row.grade, list(row.target), row.labelled_at.year) for row in inputs.itertuples()}
    assert found == {"Sofa by Elkin": (4, [0, 0, 0, 0, 1], 2027), "Desk by Elkin": (1, [0, 0.5, 0, 0.5, 0], 2026)}


def test_a_rating_off_a_new_scale_stops_training_only_until_it_is_replaced(project, tmp_path):
    old, new = (
        project(storage={"namespace": "scales"}, scale={"names": names})
        for names in (["Bad", "Okay", "Good"], ["Bad", "Good"])
    )
    (path := tmp_path / "labels.csv").write_text("query,product_id,title,grade\nsofa,1,Sofa,Okay\n")
    load(old, path)
    with pytest.raises(UserError, match="'Okay' is off the"):
        labelled_inputs(new, "train", "fit", "certify")
    path.write_text(path.read_text().replace("Okay", "Bad"))
    load(new, path, year=2027)
    assert labelled_inputs(new, "train", "fit", "certify")["grade"].tolist() == [0]


def test_calibration_takes_the_latest_labels_and_names_a_model_that_gives_nan(first, project, folder):
    later = pd.read_csv(folder / "labels.csv", dtype=str)
    later.assign(title=later["title"] + " poison").to_csv(folder / "later.csv", index=False)
    warehouse = project(labels={"window": 300}, routing={"margin": 0.01})
    load(warehouse, folder / "later.csv", year=2027)
    assert held_out(warehouse).inputs["product_text"].str.endswith("poison").tolist() == [True] * 300
    poison(folder / "models" / "small")
    with pytest.raises(UserError, match="'small' gives NaN probabilities for 300 of 300"):
        build_release(warehouse)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"labels": {"split": {"fit": 0.3}}}, r"another \[labels.split\]"),
        ({"template": {"product": "{title}!"}}, r"another \[template\]"),
        ({"layers": 2}, "another `layers`"),
        ({"storage": {"models": "elsewhere"}}, "no trained model"),
        ({"labels": {"window": 60}, "routing": {"margin": 0.01}}, "at least 50 are needed"),
        ({"labels": {"window": 19}}, "at least 20 of several queries"),
        ({"storage": {"namespace": "empty"}}, "no human labels"),
    ],
)
def test_calibration_refuses_what_would_mislead(first, project, sections, message):
    with pytest.raises(UserError, match=message):
        build_release(project(**sections))


def test_training_refuses_a_grade_without_examples(first, project):
    with pytest.raises(UserError, match="No training label has the grade f,"):
        fit(project(scale={"names": list("abcdef")}))
