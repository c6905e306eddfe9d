"""Builds a release, promotes it if it passes against the live one, and measures how far it moves the metrics."""

from relcascade.analysis.release_step import measure_step
from relcascade.job import spark_job
from relcascade.training.calibrate import build_release, promote_if_it_passes
from relcascade.training.summaries import describe_release

if __name__ == "__main__":
    with spark_job("--retrain") as (warehouse, arguments):
        candidate = build_release(warehouse, from_live=arguments.retrain == "no")
        print(describe_release(candidate), flush=True)
        promote_if_it_passes(warehouse, candidate)
        measure_step(warehouse, candidate)
