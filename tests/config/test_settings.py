import pytest

from relcascade.cli.project import Preset, init
from relcascade.config.settings import load_settings
from relcascade.errors import UserError


@pytest.fixture
def edited(tmp_path):
    def load(old="", new="", preset=Preset.small):
        init(tmp_path, preset)
        path = tmp_path / "relcascade.toml"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))
        return load_settings(path)

    return load


def test_the_paper_preset_has_the_papers_models_on_gpus_in_half_precision(edited):
    stages = edited(preset=Preset.paper).stages
    assert [stage.model.split("/")[1] for stage in stages] == ["deberta-v3-base", "gemma-2b", "Meta-Llama-3-8B"]
    assert {(s.lora.r, s.lora.alpha, s.spark.gpus) for s in stages} == {(16, 16, 1)}
    assert [stage.scoring_precision for stage in stages] == ["bfloat16", "float16", "float16"]


def test_relative_paths_start_at_the_settings_file(edited, tmp_path):
    settings = edited('table = "search.results"', 'path = "logs/../log.parquet"')
    assert settings.sources.results.path == str(tmp_path / "log.parquet")
    assert settings.storage.releases == str(tmp_path / "releases")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layers = [1, 4]", "layer = 2", r"stages\[1\]: unknown key 'layer'. Did you mean 'layers'\?"),
        ("[scale]", "[scales]", "Did you mean 'scale'"),
        ('position = "position"', 'zzz = "a"', "sources.results.columns: .* Choose from: day, query"),
        ("layers = [1, 4]", "layers = [4, 1]", r"stages\[1\].layers: give a number of layers"),
        ('name = "tiny"', 'name = "vote"', "a name of its own"),
        ('name = "tiny"', 'name = "../x"', r"stages\[1\].name"),
        ("# slices = [\"device\"]", 'sql = "SELECT 1"', "exactly one of table, sql and path"),
        ("# rating_range = [1, 3]", "rating_range = [1, 3]", "go together"),
        ("# [template]", '[template]\nprompt = "{query} {product}"', "closing text"),
        ("# [template]", '[template]\nproduct = "{brand}"', "must hold {title}"),
        ("# [sources]", '[sources]\ntime_zone = "Mars/Base"', "America/Chicago"),
        ('# day_format = "yyyyMMdd"', 'day_format = "YYYY-MM-DD"', "M for the month"),
        ('# day_format = "yyyyMMdd"', 'day_format = "%Y-%m-%d"', "M for the month"),
        ("[scale]", "[scale", "not valid TOML"),
    ],
)  # fmt: skip
def test_a_faulty_setting_is_named(edited, old, new, message):
    with pytest.raises(UserError, match=message) as error:
        edited(old, new)
    assert len(str(error.value).splitlines()) <= 2


def test_init_keeps_an_existing_file(tmp_path):
    (tmp_path / "relcascade.toml").write_text("mine")
    with pytest.raises(UserError, match="exists already"):
        init(tmp_path)
    assert (tmp_path / "relcascade.toml").read_text() == "mine"


def test_the_example_settings_load(pytestconfig):
    paths = list(pytestconfig.rootpath.glob("examples/*/*.toml"))
    assert paths
    assert all(load_settings(path).stages for path in paths)
