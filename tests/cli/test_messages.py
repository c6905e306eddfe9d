"""What the command says before any project exists."""

from importlib.metadata import version

import pandas as pd
import pytest
from typer.testing import CliRunner

from relcascade.cli.main import app
from relcascade.config.settings import load_settings


def test_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"relcascade {version('relcascade')}\n"


@pytest.mark.parametrize(
    ("typed", "meant"), [("audit", "export audit"), ("rollback", "release rollback"), ("calibrat", "calibrate")]
)
def test_a_near_miss_suggests_the_command(typed, meant):
    done = CliRunner().invoke(app, [typed])
    assert done.exit_code == 2
    assert f"Did you mean `relcascade {meant}`?" in done.output


def test_the_sample_settings_name_the_sample_files_and_no_file_is_overwritten(tmp_path):
    assert "relcascade import labels.csv" in CliRunner().invoke(app, ["init", str(tmp_path), "--sample"]).output
    sources = load_settings(tmp_path / "relcascade.toml").sources
    named = {*sources.results.columns.model_dump().values(), *sources.results.features} - {None}
    assert set(pd.read_csv(sources.results.path)) == named
    assert set(pd.read_csv(sources.products.path)) == {"product_id", "title", *sources.products.slices}
    (tmp_path / "relcascade.toml").unlink()
    assert "labels.csv exists already" in str(CliRunner().invoke(app, ["init", str(tmp_path), "--sample"]).exception)
