import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from transformers import AutoModelForSequenceClassification

from relcascade.config.stages import Stage
from relcascade.models.scorer import Scorer
from relcascade.models.tuning.finetune import finetune
from tests.kit import colour_examples, make_settings, tiny_model


@pytest.mark.parametrize("architecture", ["bert", "xlm-roberta", "deberta-v2", "modernbert"])
def test_before_any_step_a_reranker_grades_as_well_as_a_regression_on_its_score(tmp_path, architecture):
    base = tiny_model(tmp_path / "base", architecture)
    reranker = AutoModelForSequenceClassification.from_pretrained(base, num_labels=1).eval()
    reranker.save_pretrained(base)
    examples = colour_examples(300)
    texts = examples["query"].tolist(), examples["product_text"].tolist()
    stage = Stage(name="s", model=base, training={"learning_rate": 1e-12, "mixed_precision": False})

    def trained(rows):
        finetune(make_settings(tmp_path), stage, rows, tmp_path / "s")
        return Scorer(tmp_path / "s")

    pairs = trained(examples).pairs
    with torch.no_grad():
        scores = reranker(**pairs.pad(pairs.encode(*texts))).logits.numpy()
    grades = np.digitize(scores[:, 0], np.quantile(scores, [0.1, 0.3, 0.5, 0.8]))
    ours = trained(examples.assign(target=list(np.eye(5)[grades]))).score(*texts).probabilities.argmax(axis=1)
    standardized = scores / scores.std()
    assert (ours == grades).mean() >= LogisticRegression().fit(standardized, grades).score(standardized, grades) - 0.08
    assert (ours == grades).mean() > 0.7
