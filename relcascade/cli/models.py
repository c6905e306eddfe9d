"""Commands that lead from imported labels to a release."""

from functools import partial
from typing import Annotated

from typer import Option


def train(
    stage: Annotated[list[str] | None, Option(help="Train only this stage. May be repeated.")] = None,
    distill: Annotated[
        bool, Option("--distill", help="Teach the cheaper stages with the largest, on past days' pairs.")
    ] = False,
) -> None:
    """Fine-tune the stages. Run it again to resume."""
    from relcascade.config.settings import load_settings

    settings = load_settings()
    stages = [settings.stage(name) for name in stage] if stage else settings.stages

    from relcascade.demo.rehearsal import speed_up_spark
    from relcascade.steps import train as step
    from relcascade.warehouse.store import open_warehouse

    step.train(settings, partial(open_warehouse, settings), stages, distill)
    speed_up_spark(settings)


def calibrate(
    promote: Annotated[bool, Option(help="Make the release live, if it passes against the live one.")] = True,
    live_models: Annotated[
        bool, Option("--live-models", help="Use the live release's models, not those last trained.")
    ] = False,
) -> None:
    """Calibrate the trained stages, certify a routing policy, and build a release."""
    from relcascade.config.settings import load_settings
    from relcascade.report.words import describe_release
    from relcascade.steps.calibrate import build_release, promote_if_it_passes
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    with open_warehouse(settings, settings.stages) as warehouse:
        release = build_release(warehouse, live_models)
        print(describe_release(release), flush=True)
        if promote:
            promote_if_it_passes(warehouse, release)
