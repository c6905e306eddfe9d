"""Fine-tunes the stages on the driver's host."""

from relcascade.job import job_arguments, submitted_warehouse
from relcascade.training.train import train

if __name__ == "__main__":
    with job_arguments("--retrain") as (settings, arguments):
        train(
            settings, lambda _: submitted_warehouse(settings), settings.stages, distill=arguments.retrain == "distill"
        )
