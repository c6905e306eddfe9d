"""A routing policy, as data, and its one implementation: tuning, evaluation and Spark all call `decide`."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from pydantic import Field

from relcascade.cascade.calibrators import Pool, answered, chance_of, sharpen
from relcascade.cascade.rules import GainRule, PaperRule
from relcascade.section import Section


@dataclass
class Decisions:
    outcome: np.ndarray  # accepted, deferred, voted or unscorable
    grade: np.ndarray  # the answer so far; meaningless where `calibrated` is NaN
    signal: np.ndarray
    calibrated: np.ndarray
    depth: np.ndarray  # how many stages the row has visited

    @property
    def confidence(self) -> np.ndarray:
        return chance_of(self.calibrated, self.grade)


class Policy(Section):
    stages: tuple[int, ...]  # which of the trained stages it uses, counted from 0
    pools: tuple[Pool, ...]
    rule: PaperRule | GainRule = Field(discriminator="kind")
    sharpness: tuple[float, ...] = ()  # for the rows that leave at each stage, and then for the vote

    def decide(self, history: np.ndarray) -> Decisions:
        """`history` is (rows, the policy's stages so far, grades), with NaN where a model gave no answer."""
        rows, depth, _ = history.shape
        pooled = self.pools[depth - 1](history)
        outcome, grade, signal = self.rule.judge(history, pooled)
        outcome = np.where(answered(pooled) | (depth < len(self.stages)), outcome, "unscorable")
        if self.sharpness:
            pooled = sharpen(
                pooled, np.where(outcome == "voted", self.sharpness[-1], self.sharpness[depth - 1])[:, None]
            )
        return Decisions(outcome, grade, signal, pooled, np.full(rows, depth))

    def route(self, probabilities: np.ndarray) -> Decisions:
        """The whole cascade, where every trained stage's probabilities are known, as for held-out labels."""
        return self.run(len(probabilities), lambda stage, rows: probabilities[rows, stage])

    def run(self, count: int, score: Callable[[int, np.ndarray], np.ndarray]) -> Decisions:
        """The whole cascade. `score` gives a trained stage's probabilities for the rows that reach it."""
        waiting = np.arange(count)
        history = score(self.stages[0], waiting)[:, None]
        routed = self.decide(history)
        for stage in self.stages[1:]:
            deferred = routed.outcome[waiting] == "deferred"
            waiting = waiting[deferred]
            history = np.concatenate([history[deferred], score(stage, waiting)[:, None]], axis=1)
            step = self.decide(history)
            for field in fields(Decisions):
                getattr(routed, field.name)[waiting] = getattr(step, field.name)
        return routed

    def spent(self, routed: Decisions, costs: np.ndarray) -> np.ndarray:
        """For each row, the summed cost of the stages that it visited."""
        return costs[list(self.stages)].cumsum()[routed.depth - 1]

    def exits(self, routed: Decisions) -> np.ndarray:
        """For each row, the number of the stage that decided it; -1 for the vote."""
        return np.where(routed.outcome == "voted", -1, np.array(self.stages)[routed.depth - 1])
