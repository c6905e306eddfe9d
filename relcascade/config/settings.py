"""Combines the sections into `Settings`, and loads them from `relcascade.toml`."""

import os
import tomllib
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError, model_validator

from relcascade.config.data import Labels, Sources, Template
from relcascade.config.llm import Llm
from relcascade.config.running import Airflow, Alerts, Budget, Checks, Metrics, Scoring, Spark, Storage
from relcascade.config.stages import HUMAN, VOTE, Distillation, Routing, Stage
from relcascade.errors import UserError
from relcascade.scale import Scale
from relcascade.section import Section

FILE_NAME = "relcascade.toml"
ENVIRONMENT_VARIABLE = "RELCASCADE_CONFIG"


class Settings(Section):
    sources: Sources
    stages: tuple[Stage, ...] = Field(min_length=1, max_length=12)
    scale: Scale = Scale()
    template: Template = Template()
    labels: Labels = Labels()
    llm: Llm | None = None
    routing: Routing = Routing()
    distillation: Distillation = Distillation()
    scoring: Scoring = Scoring()
    budget: Budget = Budget()
    metrics: Metrics = Metrics()
    checks: Checks = Checks()
    alerts: Alerts = Alerts()
    storage: Storage = Field({}, validate_default=True)
    spark: Spark = Spark()
    airflow: Airflow = Airflow()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [VOTE, HUMAN, *(stage.name for stage in self.stages)]
        if len(set(names)) < len(names):
            raise ValueError(f"each stage needs a name of its own, other than '{VOTE}' and '{HUMAN}'")
        if self.metrics.defect_grade >= self.scale.size - 1:
            raise ValueError("metrics.defect_grade must be below the scale's top grade")
        if self.metrics.lowest_relevant_grade(self.scale.size) >= self.scale.size:
            raise ValueError(f"metrics.relevant_grade must be at most {self.scale.size - 1}: grades count from 0")
        if self.budget.top_k and self.budget.top_k < max(self.metrics.k):
            raise ValueError("budget.top_k must be at least the largest of metrics.k, or NDCG would lack labels")
        if self.routing.cost_budget and not self.routing.uses_gain_rule([stage.threshold for stage in self.stages]):
            raise ValueError("routing.cost_budget chooses the policy itself: remove routing.policy and any threshold")
        return self

    def stage(self, name: str) -> Stage:
        for stage in self.stages:
            if stage.name == name:
                return stage
        known = ", ".join(stage.name for stage in self.stages)
        raise UserError(f"The settings have no stage '{name}'. Their stages are: {known}.")


def settings_path() -> Path:
    return Path(os.environ.get(ENVIRONMENT_VARIABLE) or FILE_NAME).absolute()


def load_settings(path: Path | None = None) -> Settings:
    path = (path or settings_path()).absolute()
    if not path.is_file():
        raise UserError(f"There is no settings file at {path}. Run `relcascade init`, or set {ENVIRONMENT_VARIABLE}.")
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Settings.model_validate(data, context={"folder": path.parent})
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error
    except ValidationError as error:
        raise UserError(f"{path} has invalid settings:\n{_describe(error)}") from error


def _describe(error: ValidationError) -> str:
    errors = error.errors()
    # When a list's only item is invalid, pydantic also reports the list as too short, which would mislead.
    errors = [e for e in errors if e["type"] != "too_short" or len(e["input"]) == e["ctx"]["actual_length"]]
    lines = []
    for each in errors:
        where = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in each["loc"])
        lines.append(f"  {where.lstrip('.') or 'top level'}: {each['msg'].removeprefix('Value error, ')}")
    return "\n".join(lines)
