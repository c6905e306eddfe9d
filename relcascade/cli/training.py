"""Commands that lead from imported labels to a live release."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from relcascade.cli.options import ReleaseName, open_project, say
from relcascade.errors import UserError

_LABEL_DAYS = "To label days with it, run `relcascade backfill --from YYYY-MM-DD --to YYYY-MM-DD`."

release_app = Typer(help="List, promote, roll back or copy releases.", no_args_is_help=True)


def train(
    stage: Annotated[list[str] | None, Option(help="Train only this stage. May be repeated.")] = None,
    distill: Annotated[
        bool, Option(help="Train the cheaper stages to imitate the largest, on pairs from the search log.")
    ] = True,
) -> None:
    """Fine-tune the stages. Run it again to resume."""
    from relcascade.config.settings import load_settings

    settings = load_settings()
    stages = [settings.stage(name) for name in stage] if stage else settings.stages

    from relcascade.training import train as step
    from relcascade.warehouse.store import open_warehouse

    step.train(settings, partial(open_warehouse, settings), stages, distill)
    is_here = all(Path(settings.storage.models, each.name).is_dir() for each in stages)
    place = settings.storage.models if is_here else "the folders named above"
    say(f"The models are in {place}. To build a release from them, run `relcascade calibrate`.")


def calibrate(
    promote: Annotated[bool, Option(help="Make the release live, if it passes against the live one.")] = True,
    live_models: Annotated[
        bool, Option("--live-models", help="Use the live release's models, not those last trained.")
    ] = False,
) -> None:
    """Calibrate the trained stages, certify a routing policy, and build a release."""
    from relcascade.analysis.release_step import measure_step
    from relcascade.config.settings import load_settings
    from relcascade.training.calibrate import build_release, promote_if_it_passes
    from relcascade.training.summaries import describe_release
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    with open_warehouse(settings, settings.stages) as warehouse:
        release = build_release(warehouse, live_models)
        print(describe_release(release), flush=True)
        if promote:
            promote_if_it_passes(warehouse, release)
            measure_step(warehouse, release)
    say(_LABEL_DAYS if promote else f"To make this release live, run `relcascade release promote {release.name}`.")


def evaluate(
    probabilities: Annotated[
        Path | None, Option(help="Evaluate a Parquet file of query, grade, stage_1, stage_2... in place of a project.")
    ] = None,
    costs: Annotated[
        str | None, Option(help="With --probabilities: each stage's cost for a pair, as in 1,3,6.")
    ] = None,
    margin: Annotated[
        float | None, Option(min=1e-6, max=0.99, help="Certify on the labels that at most this much accuracy is lost.")
    ] = None,
    slices: Annotated[
        list[str] | None, Option("--slice", help="A column of the file to break figures down by.")
    ] = None,
    untuned: Annotated[bool, Option(help="In a project, also measure the largest model before fine-tuning.")] = True,
    llm: Annotated[
        list[str] | None, Option(help="Also prompt this model on the server of [llm]. Give two for a cascade of them.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(file_okay=False, help="Folder for the pictures and the JSON. Default: ./evaluation; none with --json."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Measure the models, calibration methods and policies on held-out labels."""
    from relcascade.training.evaluate import study_of_file, study_of_project
    from relcascade.training.summaries import describe_study

    if (probabilities is None) != (costs is None):
        raise UserError("--probabilities and --costs go together, as in: --probabilities FILE --costs 1,3,6")
    if llm and (probabilities or len(llm) > 2):
        raise UserError("Give --llm once or twice, in a project. A file of probabilities has no text to prompt with.")
    goal = {"margin": margin, "cost_budget": None} if margin else {}
    if probabilities and costs is not None:
        study = study_of_file(probabilities, _costs(costs), goal, slices or [])
    else:
        study = study_of_project(goal, slices or [], untuned, list(dict.fromkeys(llm or ())))
    text = json.dumps(study, indent=1, allow_nan=False)
    print(text if as_json else describe_study(study))
    if output or not as_json:
        from relcascade.training.plots import draw_study

        folder = output or Path("evaluation")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "evaluation.json").write_text(text, encoding="utf-8")
        draw_study(study, folder)
        say(f"Wrote evaluation.json in {folder}. Open frontier.png and reliability.png there to see the figures.")


def _costs(text: str) -> list[float]:
    try:
        costs = [float(cost) for cost in text.split(",")]
    except ValueError:
        costs = [math.nan]
    if not all(0 < cost <= costs[-1] < math.inf for cost in costs):
        raise UserError(f"--costs {text}: give positive numbers with commas between, the largest last, as in 1,3,6.")
    return costs


@release_app.command("list")
def list_all() -> None:
    """Show every release, with its held-out figures."""
    from relcascade.config.settings import load_settings
    from relcascade.release import Releases
    from relcascade.training.summaries import list_releases

    releases = Releases(load_settings().storage.releases)
    print(list_releases(found := releases.readable(), releases.live_name()))
    if found:
        say("\nTo make another one live, run `relcascade release promote NAME`.")
    else:
        say("\nThere is no release yet. Run `relcascade train`, then `relcascade calibrate`.")


@release_app.command("promote")
def promote_release(name: Annotated[str, Argument(help="A name from `relcascade release list`.")]) -> None:
    """Make a release live, and measure how far it moves the metrics. Runs that have started keep theirs."""
    from relcascade.analysis.release_step import measure_step
    from relcascade.config.settings import load_settings
    from relcascade.scoring.stage_models import usable_release
    from relcascade.training.promote import promote
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    release = usable_release(settings, name)
    with open_project() as warehouse:  # Spark asks for no GPU here, so a promotion never waits for one.
        promote(warehouse, release)
    with open_warehouse(settings, list(map(settings.stage, release.stage_names))) as warehouse:
        measure_step(warehouse, release)
    say(_LABEL_DAYS)


@release_app.command()
def copy(
    folder: Annotated[str, Argument(help="The folder or URL in which to put the release's folder.")],
    name: ReleaseName = None,
) -> None:
    """Copy a release together with its weights, to use it elsewhere."""
    from relcascade.config.settings import load_settings
    from relcascade.release import Releases

    releases = Releases(load_settings().storage.releases)
    copied = releases.copy(releases.load(name), folder.rstrip("/") or folder)
    say(f"Wrote {copied}. To grade a file with it, run `relcascade label FILE --release {copied}`.")


@release_app.command()
def rollback() -> None:
    """Undo the latest promotion."""
    from relcascade.training.promote import roll_back

    with open_project() as warehouse:
        roll_back(warehouse)
    say(_LABEL_DAYS)
