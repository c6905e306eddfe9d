"""Fine-tunes the stages. It asks for GPUs itself, and only while it uses them."""

from functools import partial

from relcascade.job import job_arguments, submitted_warehouse
from relcascade.training.train import train

if __name__ == "__main__":
    with job_arguments("--retrain") as (settings, arguments):
        train(settings, partial(submitted_warehouse, settings), settings.stages, distill=arguments.retrain == "distill")
