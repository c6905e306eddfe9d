"""Commands that start a project and look after it."""

from enum import StrEnum
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relcascade.cli.options import open_project
from relcascade.errors import UserError


class Preset(StrEnum):
    small = "small"
    multilingual = "multilingual"
    rerankers = "rerankers"
    paper = "paper"


def init(
    folder: Annotated[Path | None, Argument(help="The project's folder. Default: this one.", file_okay=False)] = None,
    preset: Annotated[
        Preset, Option(help="The models. small and multilingual run on CPUs; rerankers and paper need GPUs.")
    ] = Preset.small,
    airflow: Annotated[
        bool, Option("--airflow", help="Also put the DAGs and plugins into this machine's Airflow, or renew them.")
    ] = False,
    sample: Annotated[bool, Option("--sample", help="Also write generated CSV files to try it on.")] = False,
) -> None:
    """Write a commented relcascade.toml."""
    from relcascade.config.settings import FILE_NAME, load_settings, settings_path

    path = (folder or Path()) / FILE_NAME
    # Run in the wrong folder, this must not point a working Airflow at a new, empty project.
    if airflow and folder is None:
        load_settings(path := settings_path())
    elif not path.exists():
        _write_project(path, preset, sample)
    elif not airflow:
        raise UserError(f"{path} exists already. Edit it, or give another folder.")
    if airflow:
        from relcascade.operations.install import install_in_airflow

        for place in install_in_airflow(path.absolute()):
            print(f"Copied relcascade's files to {place}.")
        print("Restart Airflow, so that it loads the plugins, and unpause the DAGs that you want.")


def _write_project(path: Path, preset: Preset, sample: bool) -> None:
    presets = files("relcascade.cli") / "presets"
    text = "".join((presets / f"{name}.toml").read_text(encoding="utf-8") for name in ("common", preset))
    path.parent.mkdir(parents=True, exist_ok=True)
    if sample:
        from relcascade.demo.generate import write_sample

        text = write_sample(path.parent, text)
    path.write_text(text, encoding="utf-8")
    if sample:
        print(f"Wrote {path}, and the generated files labels.csv, search_log.csv and products.csv beside it.")
        print("In that folder, run `relcascade import labels.csv`.")
    else:
        print(f"Wrote {path}. Name your tables and columns in it, then run `relcascade import FILE` in that folder.")


def demo(folder: Annotated[Path, Argument(help="Where to build the project.", file_okay=False)] = Path("demo")) -> None:
    """Train on generated data, and label two days: one directly, and one with the DAG."""
    from relcascade.demo.walkthrough import run_demo

    run_demo(folder.absolute())


def doctor() -> None:
    """Try Java, Spark, the catalog, the sources, the release, GPUs and alerts, and name each fix."""
    from relcascade.config.settings import load_settings
    from relcascade.operations.doctor import run_diagnostics

    faults = 0
    for subject, healthy, detail in run_diagnostics(load_settings()):
        faults += not healthy
        print(
            f"{'ok' if healthy else 'FAULT':6}{subject:18}" + detail.strip().replace("\n", "\n" + " " * 24), flush=True
        )
    if faults:
        raise UserError(f"Fix the {faults} fault(s) above, and run `relcascade doctor` again.")
    print("\nEverything works. To label a day, run `relcascade run --day YYYY-MM-DD`.")


def maintain() -> None:
    """Compact the tables and drop data that is no longer needed, as the DAG relcascade_maintenance does."""
    from relcascade.operations import maintain as step

    with open_project() as warehouse:
        step.maintain(warehouse)
    print("Maintenance is done. Run it about once a week, or unpause the DAG relcascade_maintenance.")


def relocate(
    own_catalog: Annotated[
        bool, Option("--own-catalog", help="Confirm that no other project uses these tables' PostgreSQL catalog.")
    ] = False,
) -> None:
    """Point the tables at this project's folder, after the project was copied or moved."""
    from relcascade.config.settings import load_settings
    from relcascade.operations import relocate as step
    from relcascade.warehouse.session import start_spark

    settings = load_settings()
    with start_spark(settings) as spark:
        count = step.relocate(spark, settings, own_catalog)
    if count:
        print(f"The tables are now in {settings.storage.warehouse}, with their history.")
        print("If Airflow should run the project from this folder, run `relcascade init --airflow` here.")
    else:
        print("The tables are where the settings say. There is nothing to relocate.")
