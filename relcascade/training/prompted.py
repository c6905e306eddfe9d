"""The paper's baselines: a prompted LLM, and a cascade of two, measured on held-out human labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relcascade.cascade.choice import paper_policy
from relcascade.cascade.figures import Bootstrap, Figures, with_intervals
from relcascade.cascade.folds import label_unseen, make_folds
from relcascade.cascade.sample import UNLABELLED, Sample
from relcascade.cascade.study import MIN_QUERIES
from relcascade.config.data import Split
from relcascade.errors import UserError
from relcascade.llm.answers import ask
from relcascade.llm.prompt import Prompt, llm_settings
from relcascade.training.held_out import HeldOut
from relcascade.warehouse.store import Warehouse

# This many pairs measure an accuracy to about 2 points, and each of them is paid for.
MAX_PAIRS = 2000


def prompted_baselines(warehouse: Warehouse, labels: HeldOut, models: Sequence[str]) -> Figures:
    """Measures the models, and the largest stage beside them, on the pairs that all the models graded."""
    from relcascade.llm.client import Client  # Imported here, because the `openai` package loads slowly.

    settings = warehouse.settings
    client = Client(llm_settings(settings))
    if labels.llm:
        raise UserError("--llm measures a model against human labels, and there are too few. Import some first.")
    pairs, found = labels.inputs[labels.sample.grades != UNLABELLED].sort_values("input_key")[:MAX_PAIRS], []
    for model in models:
        answers = ask(
            warehouse, client, Prompt(settings, model), pairs[["input_key", "locale", "query", "product_text"]]
        )
        found.append(answers.dropna(subset="grade").set_index("input_key")["probabilities"])
        pairs = pairs[pairs["input_key"].isin(found[-1].index)]
    if pairs["query"].nunique() < MIN_QUERIES:
        raise UserError(
            f"The LLM graded pairs of {pairs['query'].nunique()} held-out queries, and {MIN_QUERIES} are needed. "
            "The column `reason` of the table llm_labels says why it did not grade others."
        )
    sample = labels.sample.take(labels.inputs.index.get_indexer(pairs.index))
    probabilities = np.stack([np.stack(each[pairs["input_key"]]) for each in found], axis=1).astype(float)
    bootstrap = Bootstrap(sample.grades, sample.queries, settings.scale.size)
    rows = {
        model: bootstrap.agreement(probabilities[:, number].argmax(axis=1)) | {"calls": 1.0}
        for number, model in enumerate(models)
    }
    if len(models) > 1:
        prompted = replace(sample, probabilities=probabilities, costs=np.ones(len(models)))
        rows[", then ".join(models)] = _cascade(prompted, settings.labels.split, bootstrap)
    return rows | {f"stage {settings.stages[-1].name}": bootstrap.agreement(sample.largest_grades) | {"calls": 0.0}}


def _cascade(sample: Sample, split: Split, bootstrap: Bootstrap) -> Figures:
    """The paper's rule at its most accurate thresholds, which a margin that no policy can meet selects."""
    folds = make_folds(sample, split)
    predictions = label_unseen(sample, folds, [paper_policy(f.fit, f.certify, -2, [None, 0]) for f in folds])
    return bootstrap.agreement(predictions.grade) | with_intervals({"calls": bootstrap.mean(predictions.cost)})
