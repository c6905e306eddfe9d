"""The command that measures quality and cost."""

import json
import logging
import math
from pathlib import Path
from typing import Annotated

from typer import Option

from relcascade.errors import UserError

log = logging.getLogger(__name__)


def evaluate(
    probabilities: Annotated[
        Path | None, Option(help="Evaluate a Parquet file of query, grade, stage_1, stage_2... in place of a project.")
    ] = None,
    costs: Annotated[
        str | None, Option(help="With --probabilities: each stage's cost for a pair, as in 1,3,6.")
    ] = None,
    margin: Annotated[
        float | None, Option(min=1e-6, max=0.99, help="The accuracy that may be lost. Default: the settings', or 0.01.")
    ] = None,
    slices: Annotated[
        list[str] | None, Option("--slice", help="A column of the file to break figures down by.")
    ] = None,
    untuned: Annotated[bool, Option(help="In a project, also measure the largest model before fine-tuning.")] = True,
    output: Annotated[
        Path | None,
        Option(file_okay=False, help="Folder for the pictures and the JSON. Default: ./evaluation; none with --json."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Measure the models, calibration methods and policies on held-out labels."""
    from relcascade.report.words import describe_study
    from relcascade.steps.evaluate import study_of_file, study_of_project

    if (probabilities is None) != (costs is None):
        raise UserError("--probabilities and --costs go together, as in: --probabilities FILE --costs 1,3,6")
    goal = {"margin": margin, "cost_budget": None} if margin else {}
    if probabilities and costs is not None:
        study = study_of_file(probabilities, _costs(costs), goal, slices or [])
    else:
        study = study_of_project(goal, slices or [], untuned)
    text = json.dumps(study, indent=1, allow_nan=False)
    print(text if as_json else describe_study(study))
    if output or not as_json:
        from relcascade.report.plots import draw_study

        folder = output or Path("evaluation")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "evaluation.json").write_text(text, encoding="utf-8")
        draw_study(study, folder)
        log.info("Wrote evaluation.json, reliability.png and frontier.png in %s", folder)


def _costs(text: str) -> list[float]:
    try:
        costs = [float(cost) for cost in text.split(",")]
    except ValueError:
        costs = [math.nan]
    if not all(0 < cost <= costs[-1] < math.inf for cost in costs):
        raise UserError(f"--costs {text}: give positive numbers with commas between, the largest last, as in 1,3,6.")
    return costs
