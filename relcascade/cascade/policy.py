"""The routing rule, as data, and its one implementation: tuning, evaluation and Spark all call `decide`."""

from dataclasses import dataclass

import numpy as np

from relcascade.section import Section


class Curve(Section):
    """A rising piecewise-linear map, flat beyond its ends."""

    x: tuple[float, ...]
    y: tuple[float, ...]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.x, self.y)


class Calibrator(Section):
    """For each predicted grade, a curve from the top probability to the chance of being right."""

    curves: tuple[Curve, ...]

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """NaN where the model gave no answer."""
        by_curve = np.stack([curve(probabilities.max(axis=1)) for curve in self.curves], axis=1)
        confidence = by_curve[np.arange(len(probabilities)), probabilities.argmax(axis=1)]
        return np.where(answered(probabilities), confidence, np.nan)

    def distribution(self, probabilities: np.ndarray) -> np.ndarray:
        """The predicted grade gets the confidence; the others share the rest in the model's proportions."""
        predicted = np.eye(probabilities.shape[1], dtype=bool)[probabilities.argmax(axis=1)]
        others = np.where(predicted, 0, probabilities + 1e-12)
        confidence = self.confidence(probabilities)[:, None]
        return np.where(predicted, confidence, (1 - confidence) * others / others.sum(axis=1, keepdims=True))


def answered(probabilities: np.ndarray) -> np.ndarray:
    """`argmax` reads a row of NaN as grade 0, so every reader asks this first."""
    return np.isfinite(probabilities).all(axis=-1)


def vote(history: np.ndarray) -> np.ndarray:
    """The grade that most stages predicted; a tie goes to the highest. A stage without an answer abstains."""
    grades = history.shape[2]
    ballots = (np.eye(grades)[history.argmax(axis=2)] * answered(history)[:, :, None]).sum(axis=1)
    return grades - 1 - ballots[:, ::-1].argmax(axis=1)


@dataclass
class Decisions:
    outcome: np.ndarray  # accepted, deferred, voted or unscorable
    grade: np.ndarray  # the answer so far; meaningless where `calibrated` is NaN
    calibrated: np.ndarray

    @property
    def confidence(self) -> np.ndarray:
        return self.calibrated[np.arange(len(self.grade)), self.grade]


class Policy(Section):
    """A stage's grade stands if its confidence exceeds its threshold. What all stages defer goes to a vote."""

    calibrators: tuple[Calibrator, ...]
    thresholds: tuple[float, ...]

    def decide(self, history: np.ndarray) -> Decisions:
        """`history` is (rows, stages so far, grades), with NaN where a model gave no answer."""
        stage = history.shape[1] - 1
        decisions = Decisions(
            np.full(len(history), "deferred", dtype=object),
            history[:, stage].argmax(axis=1),
            self.calibrators[stage].distribution(history[:, stage]),
        )
        accepted = decisions.confidence > self.thresholds[stage]
        decisions.outcome[accepted] = "accepted"
        if stage == len(self.thresholds) - 1:
            decisions.outcome[~accepted] = "unscorable"
            voted = ~accepted & answered(history).any(axis=1)
            ballots = history[voted]
            opinions = [calibrator.distribution(ballots[:, s]) for s, calibrator in enumerate(self.calibrators)]
            decisions.outcome[voted] = "voted"
            decisions.grade[voted] = vote(ballots)
            decisions.calibrated[voted] = np.nanmean(opinions, axis=0)
        return decisions


@dataclass
class Routed(Decisions):
    depth: np.ndarray  # how many stages each row visited


def route(policy: Policy, probabilities: np.ndarray) -> Routed:
    """The whole cascade on (rows, stages, grades) that are all known, as for held-out labels."""
    rows, stages, grades = probabilities.shape
    routed = Routed(np.empty(rows, object), np.zeros(rows, int), np.zeros((rows, grades)), np.zeros(rows, int))
    waiting = np.arange(rows)
    for depth in range(1, stages + 1):
        step = policy.decide(probabilities[waiting, :depth])
        routed.outcome[waiting], routed.grade[waiting] = step.outcome, step.grade
        routed.calibrated[waiting], routed.depth[waiting] = step.calibrated, depth
        waiting = waiting[step.outcome == "deferred"]
    return routed
