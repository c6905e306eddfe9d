"""Commands that start a project."""

from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relcascade.errors import UserError


class Preset(StrEnum):
    small = "small"
    paper = "paper"


def init(
    folder: Annotated[Path, Argument(help="The project's folder.", file_okay=False)] = Path(),
    preset: Annotated[
        Preset, Option(help="small: three encoders for CPUs. paper: DeBERTa, Gemma and Llama, for GPUs.")
    ] = Preset.small,
) -> None:
    """Write a commented relcascade.toml."""
    from relcascade.config import FILE_NAME

    path = folder / FILE_NAME
    if path.exists():
        raise UserError(f"{path} exists already. Edit it, or give another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    presets = files("relcascade.cli") / "presets"
    path.write_bytes(b"".join((presets / f"{name}.toml").read_bytes() for name in ("common", preset)))
    print(f"Wrote {path}. Name your tables and columns in it, then run `relcascade import FILE`.")


def demo(folder: Annotated[Path, Argument(help="Where to build the project.", file_okay=False)] = Path("demo")) -> None:
    """Train on generated data and run the DAG for two days."""
    from relcascade.demo.walkthrough import run_demo

    run_demo(folder.absolute())
