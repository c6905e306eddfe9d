"""Settings for the inputs: the search log, the product catalogue, the label files and the text that models read."""

import re
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from relcascade.config.values import Location
from relcascade.section import Section
from relcascade.templates import template_parts


def _spark_pattern(pattern: str) -> str:
    letters = set(re.sub("'.*?'", "", pattern))
    if not set("yMd") <= letters or {letter for letter in letters if letter.isalpha()} - set("yMdHhmsSaXZz"):
        raise ValueError("use a Spark pattern with y for the year, M for the month and d for the day: 'yyyyMMdd'")
    return pattern


class Source(Section):
    table: str | None = None
    sql: str | None = None
    path: Location | None = None
    format: str | None = None
    options: dict[str, str | bool | int] = {}
    where: str | None = None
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
    search_id: str | None = None
    revenue: str | None = None


class ResultSource(Source):
    columns: ResultColumns = ResultColumns()
    slices: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None


class ProductColumns(Section):
    product_id: str = "product_id"
    title: str = "title"
    locale: str | None = None
    day: str | None = None
    updated_at: str | None = None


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
    """The shares of the labelled queries that are held out to fit the policy and to certify it. The rest train."""

    fit: float = Field(0.10, gt=0)
    certify: float = Field(0.15, gt=0)

    @model_validator(mode="after")
    def _leaves_training(self) -> Self:
        if self.fit + self.certify >= 1:
            raise ValueError("fit and certify leave no queries for training: make their sum less than 1")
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
