"""The commands in the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def commands(*pages):
    """The arguments of each `relcascade` line in the pages' shell examples."""
    blocks = [block for page in pages for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)]
    lines = [line.split(" && ")[0] for block in blocks for line in block.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("relcascade ")]
