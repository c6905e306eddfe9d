import re

import pytest
from typer.main import get_command

from relcascade.cli.main import app
from relcascade.config.settings import Settings
from relcascade.report.reference import table_reference
from tests.manual import ROOT, commands

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_table_reference_is_that_of_the_declarations():
    assert (ROOT / "docs/table-reference.md").read_text() == table_reference() + "\n", "make docs"


@pytest.mark.parametrize("arguments", commands(*PAGES), ids=" ".join)
def test_a_command_of_the_manual_is_understood(arguments):
    """`make wheel` runs them."""
    command = get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    assert command.make_context("relcascade", arguments).args == []


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page.name, anchor)


def test_every_setting_is_in_the_manual():
    manual, schema = " ".join(page.read_text() for page in PAGES), Settings.model_json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section["properties"]}
    assert [key for key in keys if key.removeprefix("max_") not in manual] == []
