import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from relcascade.cli.training import evaluate
from relcascade.errors import UserError
from relcascade.training.summaries import describe_study
from tests.kit import generated_sample

SAMPLE = generated_sample(100, noise=(1, 0.1), costs=(0.2, 1))
FRAME = pd.DataFrame(
    {
        "Query": [f"query {number}" for number in SAMPLE.queries],
        "grade": SAMPLE.grades,
        "device": np.where(SAMPLE.queries % 2, "phone", "desk"),
        **{f"stage_{stage + 1}": list(SAMPLE.probabilities[:, stage]) for stage in range(2)},
    }
)
WITHOUT_SPARK_OR_TORCH = """
import sys
from relcascade.cli.main import app
app(standalone_mode=False)
assert not {"pyspark", "torch"} & set(sys.modules)
"""


def test_stored_probabilities_need_no_spark_torch_or_project(tmp_path):
    FRAME.to_parquet(tmp_path / "p.parquet")
    arguments = ["evaluate", "--probabilities", "p.parquet", "--costs", "1,5", "--json"]
    done = subprocess.run([sys.executable, "-c", WITHOUT_SPARK_OR_TORCH, *arguments], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    policies = json.loads(done.stdout)["policies"]
    assert list(policies) == ["largest", "paper_fixed", "paper_tuned", "default"]
    assert all(0.2 <= policy["relative_cost"] <= 1.2 and policy["accuracy"] > 0.4 for policy in policies.values())
    assert [path.name for path in tmp_path.iterdir()] == ["p.parquet"]


def test_tables_and_pictures_are_made(tmp_path, capsys):
    FRAME.to_parquet(tmp_path / "p.parquet")
    evaluate(tmp_path / "p.parquet", "1,5", slices=["device"], output=tmp_path / "out")
    assert "device: phone" in capsys.readouterr().out
    for picture in ("reliability.png", "frontier.png"):
        assert (tmp_path / "out" / picture).read_bytes().startswith(b"\x89PNG")
    study = json.loads((tmp_path / "out" / "evaluation.json").read_text())
    header, _, *rows = describe_study(study | {"grade_names": list("12345")}).splitlines()[-7:]
    assert header.split()[2:] == [row.split()[0] for row in rows] == list("12345")
    assert sum(map(int, rows[-1].split()[1:])) == (SAMPLE.grades == 4).sum()


def with_cell(column, value):
    return FRAME.assign(**{column: [*FRAME[column][:6], value, *FRAME[column][7:]]})


@pytest.mark.parametrize(
    ("frame", "costs", "message"),
    [
        (with_cell("stage_2", np.full(5, np.nan)), "1,5", "'stage_2' holds NaN.*row 7"),
        (with_cell("stage_1", None), "1,5", "not a list of 5 probabilities"),
        (with_cell("stage_1", np.arange(5.0)), "1,5", "logits need a softmax"),
        (with_cell("grade", 5), "1,5", "from 0 to 4"),
        (with_cell("Query", None), "1,5", "'query' is blank"),
        (FRAME.drop(columns="grade"), "1,5", "It needs `query`, `grade`"),
        (FRAME[:0], "1,5", "no rows"),
        (FRAME[:100], "1,5", "at least 50"),
        (FRAME, "1,2,3", "2 stages and --costs has 3"),
        (FRAME, "5,1", "the largest last"),
        (FRAME, "a,b", "positive numbers"),
    ],
)
def test_a_bad_file_or_cost_is_named(tmp_path, frame, costs, message):
    frame.to_parquet(tmp_path / "p.parquet")
    with pytest.raises(UserError, match=message):
        evaluate(tmp_path / "p.parquet", costs, as_json=True)
