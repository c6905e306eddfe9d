"""Cross-validation by query: each pair is labelled by a policy that never saw its query."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relcascade.cascade.fitting import fit_ensemble
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import Sample
from relcascade.config.data import Split

FOLDS = 5


class Fold(NamedTuple):
    fit: Sample
    certify: Sample
    unseen: np.ndarray  # a mask over the whole sample, true for this fold's test rows


def make_folds(sample: Sample, split: Split, seed: int = 0) -> list[Fold]:
    """Each fold divides its other queries between fitting and certifying, in the proportions of `split`."""
    distinct, numbers = np.unique(sample.queries, return_inverse=True)
    rng = np.random.default_rng(seed)
    fold = rng.permutation(len(distinct))[numbers] % FOLDS
    fits = rng.permutation(len(distinct))[numbers] < len(distinct) * split.fit / (split.fit + split.certify)
    return [Fold(sample.take((fold != f) & fits), sample.take((fold != f) & ~fits), fold == f) for f in range(FOLDS)]


class Predictions(NamedTuple):
    """What a policy gave each row of a sample."""

    grade: np.ndarray
    confidence: np.ndarray
    calibrated: np.ndarray
    cost: np.ndarray
    exit: np.ndarray  # the number of the stage that decided, or -1 for the vote


def label(policy: Policy, sample: Sample) -> Predictions:
    routed = policy.route(sample.probabilities)
    cost = policy.cost_per_pair(routed, sample.costs)
    return Predictions(routed.grade, routed.confidence, routed.calibrated, cost, policy.exits(routed))


def concat_folds(folds: Sequence[Fold], parts: Sequence[np.ndarray]) -> np.ndarray:
    """Joins the values of each fold's test rows, and puts them back in the sample's order."""
    return np.concatenate(parts)[np.argsort(np.concatenate([np.flatnonzero(fold.unseen) for fold in folds]))]


def label_unseen(sample: Sample, folds: Sequence[Fold], policies: Sequence[Policy]) -> Predictions:
    parts = [label(policy, sample.take(fold.unseen)) for fold, policy in zip(folds, policies, strict=True)]
    return Predictions(*(concat_folds(folds, column) for column in zip(*parts, strict=True)))


def cross_fitted(policy: Policy, labels: Sample) -> Predictions:
    """Labels each fold under the policy's own rule, with its ensembles fitted again on the other folds."""

    def refitted(others: Sample) -> Policy:
        ensembles = tuple(
            fit_ensemble(others.probabilities[:, policy.stages[:depth]], others.grades, any(each.bias))
            for depth, each in enumerate(policy.ensembles, start=1)
        )
        return policy.model_copy(update={"ensembles": ensembles})

    folds = [fold for fold in make_folds(labels, Split()) if fold.unseen.any()]
    return label_unseen(labels, folds, [refitted(labels.take(~fold.unseen)) for fold in folds])
