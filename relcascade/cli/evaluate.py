"""The command that measures quality and cost."""

import json
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from relcascade.errors import UserError

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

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

    if (probabilities is None) != (costs is None):
        raise UserError("--probabilities and --costs go together, as in: --probabilities FILE --costs 1,3,6")
    goal = {"margin": margin, "cost_budget": None} if margin else {}
    if probabilities and costs is not None:
        study = _of_file(probabilities, _costs(costs), goal, slices or [])
    else:
        study = _of_project(goal, slices or [], untuned)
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


def _slices(rows: "pd.DataFrame", named: list[str]) -> dict[str, "np.ndarray"]:
    """The named columns, the locale if there are several, and the length of the query."""
    from relcascade.names import suggestion

    if unknown := [name for name in named if name not in rows]:
        raise UserError(f"There is no column '{unknown[0]}' to slice by. {suggestion(unknown[0], list(rows))}")
    columns = ["locale"] * ("locale" in rows and rows["locale"].nunique() > 1) + named
    words = rows["query"].str.count(" ").clip(upper=4).map(["1", "2", "3", "4", "5+"].__getitem__)
    return {"query_words": words.to_numpy(str)} | {name: rows[name].astype(str).to_numpy(str) for name in columns}


def _of_file(path: Path, costs: list[float], goal: dict[str, Any], slices: list[str]) -> dict[str, Any]:
    from relcascade.cascade.study import Study
    from relcascade.config.data import Split
    from relcascade.config.stages import Routing
    from relcascade.exchange.probabilities import read_probabilities

    sample, stages, rows = read_probabilities(path, costs)
    return Study(sample, stages, Routing(**goal), Split()).run(_slices(rows, slices))


def _of_project(goal: dict[str, Any], slices: list[str], untuned: bool) -> dict[str, Any]:
    from relcascade.cascade.study import Study
    from relcascade.config.settings import load_settings
    from relcascade.steps.held_out import held_out
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    with open_warehouse(settings, settings.stages) as warehouse:
        labels = held_out(warehouse)
    names = [stage.name for stage in settings.stages]
    study = Study(labels.sample, names, settings.routing.model_copy(update=goal), settings.labels.split)
    kept = {name: labels.inputs["text"].str.get(name).fillna("") for name in settings.labels.slices}
    rows = labels.inputs[["query", "locale"]].assign(**kept)
    by, features = _slices(rows, [*kept, *slices]), None
    if untuned:
        from relcascade.models.untuned import untuned_features

        log.info("Running %s as it was before fine-tuning", settings.stages[-1].model)
        texts = labels.inputs["query"].tolist(), labels.inputs["product_text"].tolist()
        features = untuned_features(settings, settings.stages[-1], *texts)
    return study.run(by, features, [stage.threshold for stage in settings.stages])
