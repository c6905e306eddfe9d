"""Retraces pairs through the cascade, from the probabilities that the stages gave them."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relcascade.cascade.policy import Policy
from relcascade.folders import Folder
from relcascade.models.card import Card
from relcascade.release import Release
from relcascade.tables.history import STAGE_SCORES
from relcascade.tables.working import DECISIONS
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period

# A stage's raw answers, by its name and the input's key.
Answers = dict[tuple[str, str], Mapping[str, Any]]


def stored_answers(day: Period, release: Release, keys: Collection[str]) -> Answers:
    """Maintenance drops a run's decisions after some days. The score cache keeps the same probabilities far longer."""
    if decisions := day.rows(DECISIONS, ["stage", "input_key", "probabilities", "truncated"], input_key=keys):
        return {(row["stage"], row["input_key"]): row for row in decisions}
    names = {stage.model_version: stage.name for stage in release.stages}
    scores = day.reader.rows(STAGE_SCORES, model_version=names, input_key=keys)
    scores.sort(key=lambda row: row["scored_at"], reverse=True)  # The earliest score counts.
    return {(names[row["model_version"]], row["input_key"]): row for row in scores}


def retrace(release: Release, answers: Answers, label: Mapping[str, Any]) -> Rows:
    """One row for each stage that the pair visited. It ends early if a stage's answer is no longer stored."""
    policy, history, visits = Policy.model_validate(release.policy), list[Any](), []
    for number, name in enumerate(release.stage_names):
        if (answer := answers.get((name, label["input_key"]))) is None:
            break
        probabilities = answer["probabilities"]
        history.append(probabilities or [np.nan] * release.scale.size)
        decided = policy.decide(np.array([history]))
        outcome = "capped" if label["capped"] and label["decided_by"] == name else str(decided.outcome[0])
        visits.append(
            {
                "stage": name,
                "truncated": bool(answer["truncated"]),
                "probabilities": probabilities,
                "grade": int(np.argmax(probabilities)) if probabilities else None,
                "outcome": outcome,
                "reason": policy.rule.reason(number, float(decided.signal[0])) if probabilities else None,
                "cascade_grade": None if np.isnan(decided.calibrated).any() else int(decided.grade[0]),
            }
        )
        if outcome != "deferred":
            break
    return visits


def text_read(model: Folder, query: str, product: str) -> str:
    """The tokens that a model gets for the pair, turned back into text. It does not fetch the model's weights."""
    from transformers import AutoConfig, AutoTokenizer  # These take seconds to load, and only a pair needs them.

    from relcascade.models.tokens import PairTokenizer

    card = Card.load(str(model))
    with tempfile.TemporaryDirectory() as folder:
        for name in model.files():
            if "/" not in name and not name.endswith(".safetensors"):
                Path(folder, name).write_bytes(model.read(name))
        tokenizer, config = AutoTokenizer.from_pretrained(folder), AutoConfig.from_pretrained(folder)
    (tokens,) = PairTokenizer(tokenizer, config, card.template.prompt, card.max_length).encode([query], [product])
    return str(tokenizer.decode(tokens.ids))
