"""Settings for the cascade: its stages, their training, and the routing between them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator

from relcascade.config.values import Identifier, Share, SparkConf, resolve_path
from relcascade.section import Section

# A label's `decided_by` holds a stage's name or one of these: the stages voted, or a human grade replaced theirs.
VOTE = "vote"
HUMAN = "people"
# These are assumed where a stage names no price of its own.
_GPU_DOLLARS_PER_HOUR, _CORE_DOLLARS_PER_HOUR = 2.0, 0.05

Precision = Literal["float32", "bfloat16", "float16", "int8"]


def _folder_or_name(model: str, info: ValidationInfo) -> str:
    folder = resolve_path(model, info)
    return folder if model.startswith((".", "~")) or Path(folder).is_dir() else model


class Lora(Section):
    r: PositiveInt = 16
    alpha: PositiveInt = 16


class Training(Section):
    epochs: PositiveFloat = 1
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat | None = None
    dropout: float = Field(0, ge=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**32)
    checkpoint_steps: PositiveInt = 500
    mixed_precision: bool = True
    gradient_checkpointing: bool | None = None


class Resources(Section):
    gpus: Share = 0
    training_gpus: PositiveInt = 1
    tasks: PositiveInt | None = None
    batch_tokens: PositiveInt | None = None
    dollars_per_hour: PositiveFloat | None = None
    conf: SparkConf = {}

    @property
    def hourly_price(self) -> float:
        """What one whole GPU costs if the stage uses GPUs, and otherwise one core."""
        return self.dollars_per_hour or (_GPU_DOLLARS_PER_HOUR if self.gpus else _CORE_DOLLARS_PER_HOUR)


class Stage(Section):
    name: Identifier
    model: Annotated[str, AfterValidator(_folder_or_name)]
    layers: PositiveInt | tuple[PositiveInt, ...] | None = None
    match_marks: bool = False
    max_length: int = Field(128, ge=16)
    precision: Precision | None = None
    threshold: Share | None = None
    lora: Lora = Lora()
    training: Training = Training()
    spark: Resources = Resources()

    @field_validator("layers", mode="wrap")
    @classmethod
    def _layers_rise_from_the_first(cls, value: object, validate: Callable[[object], object]) -> object:
        invalid = ValueError("give a number of layers, or a rising list of them that starts with 1, such as [1, 4]")
        try:
            layers = validate(value)
        except ValueError:  # pydantic would report one error for each type in the union.
            raise invalid from None
        if isinstance(layers, tuple) and (layers[:1] != (1,) or list(layers) != sorted(set(layers))):
            raise invalid
        return layers

    @model_validator(mode="after")
    def _int8_is_for_cpus(self) -> Self:
        if self.precision == "int8" and self.spark.gpus:
            raise ValueError("int8 runs on CPUs only: use bfloat16, or set spark.gpus to 0")
        return self

    @property
    def kept_layers(self) -> list[int]:
        """The indices of the layers to keep, counted from 0. An empty list means the whole model."""
        return [layer - 1 for layer in self.layers] if isinstance(self.layers, tuple) else list(range(self.layers or 0))

    @property
    def scoring_precision(self) -> Precision:
        return self.precision or ("bfloat16" if self.spark.gpus else "float32")


class Routing(Section):
    """If neither `policy` nor any stage's threshold is set, calibration tunes and certifies the gain rule."""

    policy: Literal["paper_fixed", "paper_tuned"] | None = None
    expected_margin: float = Field(0.01, gt=0, lt=1)
    margin: float | None = Field(None, gt=0, lt=1)
    cost_budget: PositiveFloat | None = None
    confidence: float = Field(0.95, gt=0.5, lt=1)

    @property
    def kind(self) -> str:
        """The name of the setting that holds the goal."""
        return "cost_budget" if self.cost_budget else "margin" if self.margin else "expected_margin"

    @property
    def allowed_loss(self) -> float:
        return self.margin or self.expected_margin

    def uses_gain_rule(self, thresholds: Sequence[float | None]) -> bool:
        return self.policy is None and all(threshold is None for threshold in thresholds)

    def tests_on_labels(self, thresholds: Sequence[float | None]) -> bool:
        return self.kind == "margin" or not self.uses_gain_rule(thresholds)


class Distillation(Section):
    pairs: PositiveInt = 100_000
    days: PositiveInt = 90
