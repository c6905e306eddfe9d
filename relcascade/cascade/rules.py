"""The two routing rules. After each stage, a rule either accepts a pair's grade or defers the pair to the next stage.

A rule reads `history`, the raw probabilities of the stages so far, and `combined`, their ensemble's probabilities.
Its `reason` puts a decision into words, for `relcascade explain`.
"""

from typing import Literal, NamedTuple

import numpy as np

from relcascade.cascade.calibrators import Calibrator, answered, log_of
from relcascade.section import Section


class Verdict(NamedTuple):
    outcome: np.ndarray  # accepted, deferred or voted
    grade: np.ndarray
    signal: np.ndarray  # what the rule compared with its threshold


def vote(history: np.ndarray) -> np.ndarray:
    """The grade that most stages predicted; a tie goes to the highest. A stage without an answer abstains."""
    grades = history.shape[2]
    ballots = (np.eye(grades)[history.argmax(axis=2)] * answered(history)[:, :, None]).sum(axis=1)
    return grades - 1 - ballots[:, ::-1].argmax(axis=1)


class PaperRule(Section):
    """Accepts a stage's grade if its confidence exceeds its threshold. If every stage defers, the stages vote."""

    kind: Literal["paper"] = "paper"
    calibrators: tuple[Calibrator, ...]
    thresholds: tuple[float, ...]

    def decide(self, history: np.ndarray, combined: np.ndarray) -> Verdict:
        stage = history.shape[1] - 1
        confidence, grade = self.calibrators[stage](history[:, stage]), history[:, stage].argmax(axis=1)
        accept = confidence > self.thresholds[stage]
        if stage < len(self.thresholds) - 1:
            return Verdict(np.where(accept, "accepted", "deferred"), grade, confidence)
        return Verdict(np.where(accept, "accepted", "voted"), np.where(accept, grade, vote(history)), confidence)

    def reason(self, stage: int, signal: float) -> str:
        relation = "above" if signal > self.thresholds[stage] else "not above"
        return f"Its calibrated confidence of {signal:.3f} is {relation} its threshold of {self.thresholds[stage]:.3f}."


def uncertainty_features(combined: np.ndarray) -> np.ndarray:
    """The features from which the gain rule predicts whether the next stage will correct a pair's grade."""
    second, top = np.sort(combined, axis=1)[:, -2:].T
    lead = top - second
    entropy = -(combined * log_of(combined)).sum(axis=1)
    return np.c_[top, lead, np.sqrt(lead), entropy, np.eye(combined.shape[1])[combined.argmax(axis=1)]]


class GainRule(Section):
    """The default rule. It accepts the ensemble's grade unless the next stage is predicted to add enough accuracy.

    Low confidence alone is no reason to defer: where human raters disagree, the next stage is unsure too.
    """

    kind: Literal["gain"] = "gain"
    predictors: tuple[tuple[float, ...], ...] = ()  # weights of `uncertainty_features`, for each stage but the last
    thresholds: tuple[float, ...] = ()

    def decide(self, history: np.ndarray, combined: np.ndarray) -> Verdict:
        stage = history.shape[1] - 1
        if stage == len(self.thresholds):
            return Verdict(np.full(len(combined), "accepted"), combined.argmax(axis=1), np.zeros(len(combined)))
        gain = uncertainty_features(combined) @ self.predictors[stage]
        accept = answered(history[:, stage]) & (gain <= self.thresholds[stage])
        return Verdict(np.where(accept, "accepted", "deferred"), combined.argmax(axis=1), gain)

    def reason(self, stage: int, signal: float) -> str:
        if stage == len(self.thresholds):
            return "The release runs no further stage, and combines the answers so far."
        relation = "at most" if signal <= self.thresholds[stage] else "above"
        return (
            f"The next stage was predicted to change the chance of a right grade by {signal:+.3f}, "
            f"which is {relation} the threshold of {self.thresholds[stage]:+.3f}."
        )
