"""Starts a stage's classification head from the relevance score of a pretrained reranker.

A random head needs thousands of labels to learn again what the reranker already knows. This head starts as an ordinal
regression on the reranker's score, so that fine-tuning begins at the quality of the untouched model.
"""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from transformers import PretrainedConfig

from relcascade.models.tokens import is_decoder

# The regression has only one parameter for each grade and a slope, so more pairs than this would not improve it.
FITTING_PAIRS = 2000


def is_reranker(config: PretrainedConfig) -> bool:
    """True for an encoder that was saved with a head that gives one score."""
    has_head = any(name.endswith("ForSequenceClassification") for name in config.architectures or ())
    return has_head and config.num_labels == 1 and not is_decoder(config)


def last_linear(model: torch.nn.Module) -> torch.nn.Linear:
    head = (module for part in model.children() if part is not model.base_model for module in part.modules())
    return [module for module in head if isinstance(module, torch.nn.Linear)][-1]


def widen_head(model: torch.nn.Module, grades: int) -> None:
    """Gives the head one output for each grade. Until `fit_head` runs, each of them is the reranker's score."""
    head = last_linear(model)
    head.out_features = model.num_labels = grades
    head.weight = torch.nn.Parameter(head.weight.detach().repeat(grades, 1))
    head.bias = torch.nn.Parameter(head.bias.detach().repeat(grades))


@torch.no_grad()
def fit_head(model: torch.nn.Module, scores: np.ndarray, targets: np.ndarray) -> None:
    """Makes the odds of each grade against the one below it grow with the score, at one rate for all grades."""
    mean, spread = scores.mean(), max(scores.std(), 1e-6)
    steps = np.arange(targets.shape[1]) - (targets.shape[1] - 1) / 2
    features = np.outer((scores - mean) / spread, steps)

    def loss(values: np.ndarray) -> float:
        return -(targets * log_softmax(values[0] * features + values[1:], axis=1)).sum() + values @ values / 2

    slope, *biases = minimize(loss, np.zeros(1 + len(steps)), method="L-BFGS-B").x
    head = last_linear(model)
    slopes = head.bias.new_tensor(slope * steps / spread)
    head.weight.mul_(slopes[:, None])
    head.bias.sub_(mean).mul_(slopes).add_(head.bias.new_tensor(biases))
