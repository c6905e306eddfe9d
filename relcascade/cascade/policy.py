"""A policy says which stages run and when a pair moves on. Tuning, evaluation and Spark all call its `decide`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydantic import Field

from relcascade.cascade.calibrators import Ensemble, answered, probability_of, temperature_scale
from relcascade.cascade.rules import GainRule, PaperRule
from relcascade.section import Section


class Decisions(NamedTuple):
    outcome: np.ndarray  # accepted, deferred, voted or unscorable
    grade: np.ndarray  # the answer so far; meaningless where `calibrated` is NaN
    confidence: np.ndarray  # the calibrated probability of that grade
    signal: np.ndarray  # the value that the rule compared with its threshold
    calibrated: np.ndarray  # the calibrated probability of every grade
    depth: np.ndarray  # how many stages the row has visited


class Policy(Section):
    stages: tuple[int, ...]  # which of the trained stages it uses, counted from 0
    ensembles: tuple[Ensemble, ...] = Field(alias="pools")
    rule: PaperRule | GainRule = Field(discriminator="kind")
    # One for the rows that leave at each stage, and a last one for the rows that go to the vote.
    inverse_temperatures: tuple[float, ...] = Field((), alias="sharpness")

    def decide(self, history: np.ndarray) -> Decisions:
        """Routes rows after their latest stage. `history` is (rows, stages so far, grades), with NaN for no answer."""
        rows, depth, _ = history.shape
        combined = self.ensembles[depth - 1](history)
        outcome, grade, signal = self.rule.decide(history, combined)
        outcome = np.where(answered(combined) | (depth < len(self.stages)), outcome, "unscorable")
        if self.inverse_temperatures:
            exits = np.where(outcome == "voted", -1, depth - 1)
            combined = temperature_scale(combined, np.array(self.inverse_temperatures)[exits, None])
        return Decisions(outcome, grade, probability_of(combined, grade), signal, combined, np.full(rows, depth))

    def route(self, probabilities: np.ndarray) -> Decisions:
        """Runs the whole cascade on probabilities that every trained stage has already given."""
        return self.run(len(probabilities), lambda stage, rows: probabilities[rows, stage])

    def run(self, count: int, score: Callable[[int, np.ndarray], np.ndarray]) -> Decisions:
        """Runs the whole cascade on `count` rows. It calls `score(stage, rows)` for the rows that reach each stage."""
        waiting = np.arange(count)
        history = score(self.stages[0], waiting)[:, None]
        routed = self.decide(history)
        for stage in self.stages[1:]:
            deferred = routed.outcome[waiting] == "deferred"
            waiting = waiting[deferred]
            history = np.concatenate([history[deferred], score(stage, waiting)[:, None]], axis=1)
            for column, update in zip(routed, self.decide(history), strict=True):
                column[waiting] = update
        return routed

    def cost_per_pair(self, routed: Decisions, costs: np.ndarray) -> np.ndarray:
        """Adds up the costs of the stages that each row visited."""
        return costs[list(self.stages)].cumsum()[routed.depth - 1]

    def exits(self, routed: Decisions) -> np.ndarray:
        """Gives the number of the stage that decided each row, or -1 for the vote."""
        return np.where(routed.outcome == "voted", -1, np.array(self.stages)[routed.depth - 1])
