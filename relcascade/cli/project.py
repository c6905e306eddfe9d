"""Commands that start a project and look after it."""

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
    folder: Annotated[Path | None, Argument(help="The project's folder. Default: this one.", file_okay=False)] = None,
    preset: Annotated[
        Preset, Option(help="small: three encoders for CPUs. paper: DeBERTa, Gemma and Llama, for GPUs.")
    ] = Preset.small,
    airflow: Annotated[
        bool, Option("--airflow", help="Also put the DAGs and plugins into this machine's Airflow, or renew them.")
    ] = False,
) -> None:
    """Write a commented relcascade.toml."""
    from relcascade.config.settings import FILE_NAME, load_settings, settings_path

    path = (folder or Path()) / FILE_NAME
    if airflow and folder is None:  # In the wrong folder, a new template must not take over a working Airflow.
        load_settings(path := settings_path())
    elif not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        presets = files("relcascade.cli") / "presets"
        path.write_bytes(b"".join((presets / f"{name}.toml").read_bytes() for name in ("common", preset)))
        print(f"Wrote {path}. Name your tables and columns in it, then run `relcascade import FILE`.")
    elif not airflow:
        raise UserError(f"{path} exists already. Edit it, or give another folder.")
    if airflow:
        from relcascade.steps.install import install_in_airflow

        for place in install_in_airflow(path.absolute()):
            print(f"Copied relcascade's files to {place}.")
        print("Restart Airflow, so that it loads the plugins, and unpause the DAGs that you want.")


def demo(folder: Annotated[Path, Argument(help="Where to build the project.", file_okay=False)] = Path("demo")) -> None:
    """Train on generated data and run the DAG for two days."""
    from relcascade.demo.walkthrough import run_demo

    run_demo(folder.absolute())


def doctor() -> None:
    """Try Java, Spark, the catalog, the sources, the release, GPUs and alerts, and name each fix."""
    from relcascade.config.settings import load_settings
    from relcascade.steps.doctor import examine

    faults = 0
    for subject, healthy, detail in examine(load_settings()):
        faults += not healthy
        print(
            f"{'ok' if healthy else 'FAULT':6}{subject:18}" + detail.strip().replace("\n", "\n" + " " * 24), flush=True
        )
    if faults:
        raise UserError(f"Mend the {faults} fault(s) above, and run `relcascade doctor` again.")


def maintain() -> None:
    """Compact the tables and drop what nothing can need, as the DAG relcascade_maintenance does."""
    from relcascade.config.settings import load_settings
    from relcascade.steps import maintain as step
    from relcascade.warehouse.store import open_warehouse

    with open_warehouse(load_settings()) as warehouse:
        step.maintain(warehouse)
