"""Cross-validation by query: each pair is labelled by a policy that never saw its query."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from relcascade.cascade.calibrators import chance_of
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import Sample
from relcascade.config.data import Split

FOLDS = 5


@dataclass(frozen=True)
class Fold:
    fit: Sample
    certify: Sample
    unseen: np.ndarray  # which of the whole sample's rows


def make_folds(sample: Sample, split: Split, seed: int = 0) -> list[Fold]:
    """The queries outside a fold are shared between fitting and certifying as the settings share them."""
    distinct, numbers = np.unique(sample.queries, return_inverse=True)
    rng = np.random.default_rng(seed)
    fold = rng.permutation(len(distinct))[numbers] % FOLDS
    fits = rng.permutation(len(distinct))[numbers] < len(distinct) * split.fit / (split.fit + split.certify)
    return [Fold(sample.take((fold != f) & fits), sample.take((fold != f) & ~fits), fold == f) for f in range(FOLDS)]


@dataclass(frozen=True)
class Labelled:
    """One entry for each row of the sample."""

    grade: np.ndarray
    calibrated: np.ndarray
    cost: np.ndarray
    exit: np.ndarray  # the deciding stage's number, or -1 for the vote

    @property
    def confidence(self) -> np.ndarray:
        return chance_of(self.calibrated, self.grade)


def label(policy: Policy, sample: Sample) -> Labelled:
    routed = policy.route(sample.probabilities)
    return Labelled(routed.grade, routed.calibrated, policy.spent(routed, sample.costs), policy.exits(routed))


def stitch(folds: Sequence[Fold], parts: Sequence[np.ndarray]) -> np.ndarray:
    """Each fold's values for its unseen rows, back in the sample's order."""
    return np.concatenate(parts)[np.argsort(np.concatenate([np.flatnonzero(fold.unseen) for fold in folds]))]


def label_unseen(sample: Sample, folds: Sequence[Fold], policies: Sequence[Policy]) -> Labelled:
    parts = [label(policy, sample.take(fold.unseen)) for fold, policy in zip(folds, policies, strict=True)]
    return Labelled(*(stitch(folds, [getattr(part, field.name) for part in parts]) for field in fields(Labelled)))
