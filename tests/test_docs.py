import re
import subprocess
import tomllib

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from relcascade.cli.main import app
from relcascade.config.settings import FILE_NAME, Settings
from relcascade.tables.reference import table_reference
from tests.manual import PAGES, ROOT, TUTORIAL, blocks, commands, steps, walkthrough


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """Runs the tutorial's first command, and returns the project's folder and what the command printed."""
    monkeypatch.chdir(tmp_path)
    init = next(arguments for arguments in commands(TUTORIAL) if arguments[0] == "init")
    return tmp_path / init[1], CliRunner().invoke(app, init).output


def test_the_table_reference_is_that_of_the_declarations():
    assert (ROOT / "docs/table-reference.md").read_text() == table_reference() + "\n", "make docs"


@pytest.mark.parametrize("arguments", commands(*PAGES), ids=lambda arguments: " ".join(arguments)[:60])
def test_a_command_of_the_manual_is_understood(arguments):
    """`make wheel` also runs those whose output is shown."""
    command = get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    assert command.make_context("relcascade", arguments).args == []


def test_the_tutorial_shows_the_sample_as_init_writes_it(sample):
    project, printed = sample
    assert steps(TUTORIAL)[0].output == printed
    previews = [step for step in steps(TUTORIAL) if step.command.startswith("head ")]
    assert len(previews) == 3
    for command, shown in previews:
        assert subprocess.check_output(command.split(), cwd=project, text=True) == shown


def test_the_tutorials_settings_for_ones_own_files_are_valid(sample):
    (own,) = blocks(TUTORIAL, "toml")
    settings = Settings.model_validate(tomllib.loads((sample[0] / FILE_NAME).read_text()) | tomllib.loads(own))
    assert settings.sources.results.columns.product_id == "sku"


def test_the_readme_lists_every_page_with_the_tutorial_first():
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in index] == []
    assert walkthrough()[0] == TUTORIAL


def test_links_lead_somewhere():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page.name, anchor)


def test_the_files_that_contributing_names_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/contributing.md").read_text())
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "relcascade" / path).exists())] == []


def test_every_setting_is_in_the_manual():
    manual, schema = " ".join(page.read_text() for page in PAGES), Settings.model_json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section["properties"]}
    assert [key for key in keys if key.removeprefix("max_") not in manual] == []
