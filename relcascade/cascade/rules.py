"""The two ways to decide whether a stage's answer stands."""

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
    """A stage's own grade stands if its confidence exceeds its threshold. What all stages defer goes to a vote."""

    kind: Literal["paper"] = "paper"
    calibrators: tuple[Calibrator, ...]
    thresholds: tuple[float, ...]

    def judge(self, history: np.ndarray, pooled: np.ndarray) -> Verdict:
        stage = history.shape[1] - 1
        confidence, grade = self.calibrators[stage](history[:, stage]), history[:, stage].argmax(axis=1)
        stands = confidence > self.thresholds[stage]
        if stage < len(self.thresholds) - 1:
            return Verdict(np.where(stands, "accepted", "deferred"), grade, confidence)
        return Verdict(np.where(stands, "accepted", "voted"), np.where(stands, grade, vote(history)), confidence)


def doubt_features(pooled: np.ndarray) -> np.ndarray:
    """What predicts that a later stage will change the grade for the better."""
    second, top = np.sort(pooled, axis=1)[:, -2:].T
    lead = top - second
    entropy = -(pooled * log_of(pooled)).sum(axis=1)
    return np.c_[top, lead, np.sqrt(lead), entropy, np.eye(pooled.shape[1])[pooled.argmax(axis=1)]]


class GainRule(Section):
    """The pooled grade stands unless the next stage is predicted to add more accuracy than its threshold.

    Low confidence alone is no reason to defer: where raters disagree, the next stage is unsure too.
    """

    kind: Literal["gain"] = "gain"
    predictors: tuple[tuple[float, ...], ...] = ()  # weights of `doubt_features`, for each stage but the last
    thresholds: tuple[float, ...] = ()

    def judge(self, history: np.ndarray, pooled: np.ndarray) -> Verdict:
        stage = history.shape[1] - 1
        if stage == len(self.thresholds):
            return Verdict(np.full(len(pooled), "accepted"), pooled.argmax(axis=1), np.zeros(len(pooled)))
        gain = doubt_features(pooled) @ self.predictors[stage]
        stands = answered(history[:, stage]) & (gain <= self.thresholds[stage])
        return Verdict(np.where(stands, "accepted", "deferred"), pooled.argmax(axis=1), gain)
