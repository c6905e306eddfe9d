"""Repeats the paper's experiments on the user's labels, by cross-validation, for `relcascade evaluate`."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from relcascade.cascade.bounds import p_value
from relcascade.cascade.choice import choose_policy, paper_policy, recalibrated
from relcascade.cascade.figures import Bootstrap, Figures, describe, reliability, with_intervals
from relcascade.cascade.fitting import METHODS, Ensembles
from relcascade.cascade.folds import FOLDS, Predictions, concat_folds, label_unseen, make_folds
from relcascade.cascade.frontier import candidates, frontier, largest_alone
from relcascade.cascade.policy import Policy
from relcascade.cascade.rules import PaperRule
from relcascade.cascade.sample import Sample
from relcascade.cascade.thresholds import paper_thresholds
from relcascade.config.data import Split
from relcascade.config.stages import Routing
from relcascade.errors import UserError

MIN_QUERIES = 50
_SWEPT_THRESHOLDS = np.linspace(0.2, 0.95, 16).round(2)
_MAX_SLICE_VALUES = 20


class Study:
    def __init__(self, sample: Sample, stages: Sequence[str], goal: Routing, split: Split) -> None:
        if sample.query_count < MIN_QUERIES:
            raise UserError(
                f"An evaluation needs labels for at least {MIN_QUERIES} held-out queries and has "
                f"{sample.query_count}. Label more queries."
            )
        if len(absent := np.setdiff1d(np.arange(sample.probabilities.shape[2]), sample.grades)):
            raise UserError(
                f"No held-out label has the grade {', '.join(map(str, absent))}, so its quality can't be measured. "
                "Add labels with that grade, or check that grades count from 0."
            )
        self._sample, self._stages, self._goal = sample, list(stages), goal
        self._folds = make_folds(sample, split)
        self._bootstrap = Bootstrap(sample.grades, sample.queries, sample.probabilities.shape[2])

    def run(
        self,
        slices: Mapping[str, np.ndarray],
        untuned: np.ndarray | None = None,
        thresholds: Sequence[float | None] = (),
        unlabelled: Sample | None = None,
    ) -> Figures:
        """`untuned` holds each pair's hidden state from the largest model before fine-tuning, for a baseline.
        `thresholds` are those that the project's stages set, if any. `unlabelled` pairs help to certify the default."""
        sample, folds, unset = self._sample, self._folds, [None] * len(self._stages)
        paper = [paper_policy(fold.fit, fold.certify, self._goal.allowed_loss, unset) for fold in folds]
        by_method = {
            name: [recalibrated(policy, method, f.fit, f.certify) for policy, f in zip(paper, folds, strict=True)]
            for name, method in METHODS.items()
        }
        gain_rule = self._goal.model_copy(update={"policy": None})
        certifying = [(f.fit, f.certify.joined(unlabelled) if unlabelled else f.certify) for f in folds]
        default, certificates = zip(*(choose_policy(*each, gain_rule, unset) for each in certifying), strict=True)
        policies = {
            "largest": [largest_alone(fold.fit) for fold in folds],
            "paper_fixed": [choose_policy(f.fit, f.certify, Routing(policy="paper_fixed"), unset)[0] for f in folds],
            "paper_tuned": paper,
            "default": list(default),
        }
        if any(threshold is not None for threshold in thresholds):
            policies["configured"] = [choose_policy(f.fit, f.certify, self._goal, thresholds)[0] for f in folds]
        result: Figures = {
            "pairs": len(sample),
            "queries": sample.query_count,
            "folds": FOLDS,
            "costs": dict(zip(self._stages, sample.costs.tolist(), strict=True)),
            "baselines": self._baselines(untuned),
            "models": {name: self._model(number, slices) for number, name in enumerate(self._stages)},
            "calibration": self._calibration(by_method),
            "policies": {name: self._policy(each, slices) for name, each in policies.items()},
            "sweep": [
                {"threshold": value, **self._accuracy_and_cost(_with_thresholds(paper, [value] * len(unset)))}
                for value in _SWEPT_THRESHOLDS.tolist()
            ],
            "frontier": self._frontier(),
        }
        result["policies"]["default"]["certificates"] = [certificate.model_dump() for certificate in certificates]
        return result | {"ablation": _ablation(result)}

    def _label(self, policies: Sequence[Policy]) -> Predictions:
        return label_unseen(self._sample, self._folds, policies)

    def _accuracy_and_cost(self, policies: Sequence[Policy]) -> Figures:
        predictions, mean = self._label(policies), self._bootstrap.mean
        right = predictions.grade == self._sample.grades
        return with_intervals({"accuracy": mean(right), "relative_cost": mean(predictions.cost)})

    def _policy(self, policies: Sequence[Policy], slices: Mapping[str, np.ndarray]) -> Figures:
        predictions = self._label(policies)
        figures = describe(predictions, self._sample, self._stages, self._bootstrap)
        return figures | {"slices": self._by_slice(slices, predictions.grade)}

    def _by_slice(self, slices: Mapping[str, np.ndarray], grades: np.ndarray) -> Figures:
        figures = {}
        for name, values in slices.items():
            distinct, counts = np.unique(values, return_counts=True)
            commonest = np.sort(distinct[np.argsort(-counts, kind="stable")[:_MAX_SLICE_VALUES]])
            figures[name] = {str(value): self._bootstrap.agreement(grades, values == value) for value in commonest}
        return figures

    def _model(self, stage: int, slices: Mapping[str, np.ndarray]) -> Figures:
        probabilities = self._sample.probabilities[:, stage]
        grades, top = probabilities.argmax(axis=1), probabilities.max(axis=1)
        right = grades == self._sample.grades
        return {
            **self._bootstrap.agreement(grades),
            **with_intervals({"ece": self._bootstrap.ece(top, right)}),
            "relative_cost": float(self._sample.costs[stage]),
            "reliability": reliability(top, right),
            "slices": self._by_slice(slices, grades),
        }

    def _baselines(self, untuned: np.ndarray | None) -> Figures:
        truth, folds = self._sample.grades, self._folds
        commonest = [np.full(fold.unseen.sum(), np.bincount(truth[~fold.unseen]).argmax()) for fold in folds]
        agreement = self._bootstrap.agreement
        baselines = {"commonest_grade": agreement(concat_folds(folds, commonest)) | {"relative_cost": 0.0}}
        if untuned is not None:
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.003, max_iter=500))
            parts = [probe.fit(untuned[~f.unseen], truth[~f.unseen]).predict(untuned[f.unseen]) for f in folds]
            baselines["untuned"] = agreement(concat_folds(folds, parts)) | {"relative_cost": 1.0}
        return baselines

    def _calibration(self, tuned: Mapping[str, Sequence[Policy]]) -> Figures:
        """Compares the calibration methods. Each has thresholds tuned to one cost, so the accuracies are comparable."""
        truth, bootstrap, papers = self._sample.grades, self._bootstrap, paper_thresholds(len(self._stages))
        predictions = {name: self._label(policies) for name, policies in tuned.items()}
        right = {name: each.grade == truth for name, each in predictions.items()}
        figures = {}
        for name, each in predictions.items():
            rival = max((other for other in right if other != name), key=lambda other: right[other].mean())
            lead = right[name].astype(float) - right[rival]
            confidence = self._method_confidence(tuned[name], each)
            draws = {"ece": bootstrap.ece(confidence, right[name]), "relative_cost": bootstrap.mean(each.cost)}
            figures[name] = {
                **bootstrap.agreement(each.grade),
                **with_intervals(draws | {"difference": bootstrap.mean(lead)}),
                "best_rival": rival,
                "p_value": p_value(lead, self._sample.queries),
                "reliability": reliability(confidence, right[name]),
                "at_paper_thresholds": self._accuracy_and_cost(_with_thresholds(tuned[name], papers)),
            }
        return figures

    def _method_confidence(self, policies: Sequence[Policy], predictions: Predictions) -> np.ndarray:
        """The calibrator's confidence at the deciding stage. For a vote, its mean over the stages that won the vote."""
        parts = []
        for fold, policy in zip(self._folds, policies, strict=True):
            assert isinstance(policy.rule, PaperRule)
            stages = self._sample.probabilities[fold.unseen].swapaxes(0, 1)
            parts.append(np.transpose([each(raw) for each, raw in zip(policy.rule.calibrators, stages, strict=True)]))
        voters = self._sample.probabilities.argmax(axis=2) == predictions.grade[:, None]
        exits = predictions.exit[:, None]
        deciding = np.where(exits < 0, voters, np.arange(len(self._stages)) == exits)
        return np.average(concat_folds(self._folds, parts), axis=1, weights=deciding)

    def _frontier(self) -> list[Figures]:
        """The gain rule's accuracy and cost at a range of budgets. These policies are not certified."""
        fronts = [
            frontier(candidates(f.fit, Ensembles(f.fit)), lambda candidate: candidate.difference) for f in self._folds
        ]
        budgets = np.geomspace(self._sample.costs.min(), max(front[-1].cost for front in fronts), 16)
        nearest = ([min(front, key=lambda c: abs(c.cost - budget)).policy for front in fronts] for budget in budgets)
        return [self._accuracy_and_cost(policies) for policies in nearest]


def _with_thresholds(policies: Sequence[Policy], thresholds: Sequence[float]) -> list[Policy]:
    rules = [policy.rule.model_copy(update={"thresholds": tuple(thresholds)}) for policy in policies]
    return [policy.model_copy(update={"rule": rule}) for policy, rule in zip(policies, rules, strict=True)]


def _ablation(result: Figures) -> Figures:
    """Shows what each part of the method contributes: each step adds one part to the step before."""
    baseline = "untuned" if "untuned" in result["baselines"] else "commonest_grade"
    steps = {
        baseline: result["baselines"][baseline],
        "fine_tuning": result["policies"]["largest"],
        "cascade": result["calibration"]["none"],
        "calibration": result["calibration"]["per_class_isotonic"],
        "certified_gain_rule": result["policies"]["default"],
    }
    keys = ("accuracy", "accuracy_interval", "relative_cost")
    return {name: {key: figures[key] for key in keys} for name, figures in steps.items()}
