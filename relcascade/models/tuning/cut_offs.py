"""Sets the cut-offs between the grades of a model that was trained on few labels.

Such a model is unsure, so the same two or three grades are the likeliest for nearly every pair, and noise decides
which. Giving each grade as often as the labels do is as accurate, and agrees much better with people on the order.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

_FEW_PAIRS = 2000
_MAX_SHARE = 0.4


def needs_cut_offs(targets: np.ndarray) -> bool:
    """Where one grade dominates, it is the likeliest for good reason, and giving it less often would cost accuracy."""
    return len(targets) <= _FEW_PAIRS and targets.mean(axis=0).max() <= _MAX_SHARE


def matching_biases(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """What to add to each grade's logit, so that it is the highest in its share of the rows."""
    shares = shares.astype(float) / shares.sum(dtype=float)  # The loss has a floor only if they add up to 1.
    # Counting the highest logits has no gradient, so we count with a softmax that is nearly as sharp.
    temperature = max((logits - logits.mean(axis=1, keepdims=True)).std(axis=0).mean(), 1e-6) / 50

    def loss(biases: np.ndarray) -> tuple[float, np.ndarray]:
        sharp = (logits + biases) / temperature
        surplus = softmax(sharp, axis=1).mean(axis=0) - shares
        return temperature * logsumexp(sharp, axis=1).mean() - biases @ shares, surplus

    return minimize(loss, np.zeros(len(shares)), jac=True, method="L-BFGS-B", options={"gtol": 1e-3}).x
