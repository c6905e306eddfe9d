"""Reads the commands in the manual, and the output that it shows for them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


class Step(NamedTuple):
    command: str
    output: str

    @property
    def fails(self):
        return bool(re.search(r"^Error: ", self.output, re.MULTILINE))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def steps(page):
    """The commands after `$` in the page's console blocks. A command may span lines inside double quotes."""
    pattern = re.compile(r'^\$ ((?:[^"\n]|"[^"]*")+)\n((?:(?!\$ ).*\n)*)', re.MULTILINE)
    return [Step(*found) for block in blocks(page, "console") for found in pattern.findall(block)]


def walkthrough():
    """The tutorial and the how-to pages, in the README's order. Their steps run one after another in one project."""
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    return [page for path in re.findall(r"\]\((docs/[^)#]+\.md)\)", index) if steps(page := ROOT / path)]


def commands(*pages):
    """The arguments of every `relcascade` command in the pages, whether or not its output is shown."""
    lines = [line for page in pages for block in blocks(page, "sh") for line in block.splitlines()]
    lines += [step.command for page in pages for step in steps(page)]
    parts = [part for line in lines for part in line.split(" && ")]
    return [shlex.split(part, comments=True)[1:] for part in parts if part.startswith("relcascade ")]
