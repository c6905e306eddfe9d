"""The typed contents of `relcascade.toml`. docs/settings.md describes each key."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from relcascade.errors import UserError
from relcascade.scale import Scale
from relcascade.section import Section
from relcascade.templates import template_parts

FILE_NAME = "relcascade.toml"
ENVIRONMENT_VARIABLE = "RELCASCADE_CONFIG"
VOTE = "vote"
PEOPLE = "people"


def _beside_settings(location: str, info: ValidationInfo) -> str:
    """A relative path starts at the settings file, wherever the command runs."""
    if "://" in location or not info.context:
        return location
    return os.path.normpath(info.context["folder"] / Path(location).expanduser())


def _folder_or_name(model: str, info: ValidationInfo) -> str:
    folder = _beside_settings(model, info)
    return folder if model.startswith((".", "~")) or Path(folder).is_dir() else model


def _local(location: str) -> str:
    if "://" in location:
        raise ValueError("must be a folder on a mounted file system, not a URL")
    return location


def _spark_pattern(pattern: str) -> str:
    letters = set(re.sub("'.*?'", "", pattern))
    if not set("yMd") <= letters or {letter for letter in letters if letter.isalpha()} - set("yMdHhmsSaXZz"):
        raise ValueError("use a Spark pattern with y for the year, M for the month and d for the day: 'yyyyMMdd'")
    return pattern


Location = Annotated[str, AfterValidator(_beside_settings)]
Folder = Annotated[Location, AfterValidator(_local), Field(validate_default=True)]
Identifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=64)]
Share = Annotated[float, Field(ge=0, le=1)]
SparkConf = dict[str, str | bool | int | float]
Precision = Literal["float32", "bfloat16", "float16", "int8"]


class Source(Section):
    table: str | None = None
    sql: str | None = None
    path: Location | None = None
    format: str = "parquet"
    options: dict[str, str | bool | int] = {}
    day_format: Annotated[str, AfterValidator(_spark_pattern)] | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if sum(bool(origin) for origin in (self.table, self.sql, self.path)) != 1:
            raise ValueError("set exactly one of table, sql and path")
        return self


class ResultColumns(Section):
    day: str = "day"
    query: str = "query"
    product_id: str = "product_id"
    position: str = "position"
    ranker: str | None = None
    locale: str | None = None
    impressions: str | None = None


class ResultSource(Source):
    columns: ResultColumns = ResultColumns()
    slices: tuple[str, ...] = ()
    features: tuple[str, ...] = ()


class ProductColumns(Section):
    product_id: str = "product_id"
    title: str = "title"
    locale: str | None = None
    day: str | None = None


class ProductSource(Source):
    columns: ProductColumns = ProductColumns()
    slices: tuple[str, ...] = ()


class Sources(Section):
    results: ResultSource
    products: ProductSource
    time_zone: str = "UTC"

    @field_validator("time_zone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, OSError) as error:
            raise ValueError("use a name such as 'UTC' or 'America/Chicago'") from error
        return name

    @model_validator(mode="after")
    def _slices_differ(self) -> Self:
        names = ["all", "blamed_product_id", *self.results.slices, *self.products.slices]
        if len(set(names)) < len(names):
            raise ValueError("name each slice once, and none of them 'all' or 'blamed_product_id'")
        return self


class LabelColumns(Section):
    query: str = "query"
    product_id: str = "product_id"
    title: str = "title"
    grade: str = "grade"
    locale: str | None = None
    rater: str | None = None
    labelled_at: str | None = None


class Split(Section):
    """Shares of the labelled queries. Training takes the rest."""

    fit: float = Field(0.10, gt=0)
    certify: float = Field(0.15, gt=0)

    @model_validator(mode="after")
    def _leaves_training(self) -> Self:
        if self.fit + self.certify >= 1:
            raise ValueError("fit and certify leave no queries for training")
        return self


class Labels(Section):
    columns: LabelColumns = LabelColumns()
    encoding: str | None = None
    split: Split = Split()
    window: PositiveInt = 50_000
    slices: tuple[str, ...] = ()


class Template(Section):
    """How a pair becomes model input. Encoders read (query, product); decoders read the prompt."""

    product: str = "{title}"
    prompt: str = "Query: {query}\nProduct: {product}\nRelevance:"

    @model_validator(mode="after")
    def _has_its_fields(self) -> Self:
        if "title" not in self.fields:
            raise ValueError("product must hold {title}")
        parts = template_parts(self.prompt)
        if [field for _, field in parts] != ["query", "product", None] or not parts[-1][0].strip():
            raise ValueError("prompt must hold {query}, then {product}, then some closing text")
        return self

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(field for _, field in template_parts(self.product) if field))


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
    tasks: PositiveInt | None = None
    batch_tokens: PositiveInt | None = None
    conf: SparkConf = {}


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
    def _layers_rise_from_the_first(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        fault = ValueError("give a number of layers, or a rising list of them that starts with 1, such as [1, 4]")
        try:
            layers = validate(value)
        except ValidationError:
            raise fault from None
        if isinstance(layers, tuple) and (layers[:1] != (1,) or list(layers) != sorted(set(layers))):
            raise fault
        return layers

    @model_validator(mode="after")
    def _int8_is_for_cpus(self) -> Self:
        if self.precision == "int8" and self.spark.gpus:
            raise ValueError("int8 runs on CPUs only: use bfloat16, or set spark.gpus to 0")
        return self

    @property
    def kept_layers(self) -> list[int]:
        """Counted from 0. Empty for the whole model."""
        return [layer - 1 for layer in self.layers] if isinstance(self.layers, tuple) else list(range(self.layers or 0))

    @property
    def scoring_precision(self) -> Precision:
        return self.precision or ("bfloat16" if self.spark.gpus else "float32")


class Routing(Section):
    """Without `policy` and without thresholds, the gain rule is tuned and certified."""

    policy: Literal["paper_fixed", "paper_tuned"] | None = None
    margin: float = Field(0.01, gt=0, lt=1)
    cost_budget: PositiveFloat | None = None
    confidence: float = Field(0.95, gt=0.5, lt=1)


class Distillation(Section):
    pairs: PositiveInt = 500_000
    days: PositiveInt = 90


class Scoring(Section):
    chunk_rows: PositiveInt = 500_000
    cache_days: PositiveInt = 180


class Metrics(Section):
    k: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = Field((10,), min_length=1)
    gain: Literal["exponential", "linear"] = "exponential"
    defect_grade: int = Field(0, ge=0)


class Checks(Section):
    min_volume_ratio: Share = 0.6
    max_rejected_share: Share = 0.5
    max_unscored_share: Share = 0.01


class Storage(Section):
    catalog: str | None = None
    namespace: Identifier = "relcascade"
    warehouse: Folder = "warehouse"
    models: Folder = "models"
    releases: Folder = "releases"
    logs: Folder = "logs"
    reports: Folder = "reports"


class Spark(Section):
    master: str = "local[*]"
    packages: tuple[str, ...] = (
        "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
        "org.xerial:sqlite-jdbc:3.54.1.0",
    )
    conf: SparkConf = {}


class Airflow(Section):
    grace_hours: NonNegativeFloat = 2
    wait_hours: PositiveFloat = 24


class Settings(Section):
    sources: Sources
    stages: tuple[Stage, ...] = Field(min_length=1, max_length=12)
    scale: Scale = Scale()
    template: Template = Template()
    labels: Labels = Labels()
    routing: Routing = Routing()
    distillation: Distillation = Distillation()
    scoring: Scoring = Scoring()
    metrics: Metrics = Metrics()
    checks: Checks = Checks()
    storage: Storage = Field({}, validate_default=True)
    spark: Spark = Spark()
    airflow: Airflow = Airflow()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [VOTE, PEOPLE, *(stage.name for stage in self.stages)]
        if len(set(names)) < len(names):
            raise ValueError(f"each stage needs a name of its own, other than '{VOTE}' and '{PEOPLE}'")
        if self.metrics.defect_grade >= self.scale.size - 1:
            raise ValueError("metrics.defect_grade must be below the scale's top grade")
        by_thresholds = self.routing.policy or any(stage.threshold is not None for stage in self.stages)
        if self.routing.cost_budget and by_thresholds:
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
        raise UserError(f"{path} needs mending:\n{_describe(error)}") from error


def _describe(error: ValidationError) -> str:
    faults = error.errors()
    # A list whose only item is faulty is also reported as too short, which would mislead.
    faults = [f for f in faults if f["type"] != "too_short" or len(f["input"]) == f["ctx"]["actual_length"]]
    lines = []
    for fault in faults:
        where = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        lines.append(f"  {where.lstrip('.') or 'top level'}: {fault['msg'].removeprefix('Value error, ')}")
    return "\n".join(lines)
