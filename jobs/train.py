"""Fine-tunes the stages on the driver's host."""

from contextlib import nullcontext

from relcascade.steps.job import spark_job
from relcascade.steps.train import train

if __name__ == "__main__":
    with spark_job("--retrain") as (warehouse, arguments):
        settings = warehouse.settings
        train(settings, lambda _: nullcontext(warehouse), settings.stages, distill=arguments.retrain == "distill")
