"""Spark columns for a model's input, built on the definitions in `models.text`."""

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from relcascade.config.data import Split, Template
from relcascade.models import text


def normalized(query: str) -> Column:
    return F.arrow_udf(text.normalize_query, "string")(F.col(query))  # type: ignore[call-overload]


def normalized_locale(column: Column | str) -> Column:
    """`text.normalize_locale` in Spark's own functions, since it runs on every log row. Null becomes empty."""
    tags = F.split(F.replace(F.lower(F.trim(column)), F.lit("_"), F.lit("-")), "-", 3)

    def cased(tag: Column) -> Column:
        capitalized = F.concat(F.upper(F.substring(tag, 1, 1)), F.substring(tag, 2, 3))
        return F.when(F.length(tag) == 2, F.upper(tag)).when(F.length(tag) == 4, capitalized).otherwise(tag)

    return F.concat_ws("-", F.get(tags, 0), cased(F.get(tags, 1)), cased(F.get(tags, 2)))


def product_text(template: Template, fields: str) -> Column:
    """Fills the template from a map of product fields. The text is null where the title is blank."""

    def fill(*columns: pa.Array) -> pa.Array:
        return text.product_text(template, dict(zip(template.fields, columns, strict=True)))

    udf = F.arrow_udf(fill, "string")  # type: ignore[call-overload]
    return udf(*(F.try_element_at(fields, F.lit(name)) for name in template.fields))


def input_key() -> Column:
    """Hashes `normalized_query` and `product_text`, joined by a line break, which neither of them can hold."""
    return F.substring(F.sha2(F.concat_ws("\n", "normalized_query", "product_text"), 256), 1, 32)


def query_hash_fraction(salt: str) -> Column:
    """A number in [0, 1) that depends only on the salt and `normalized_query`."""
    digest = F.sha2(F.concat_ws("\n", F.lit(salt), "normalized_query"), 256)
    return F.conv(F.substring(digest, 1, 8), 16, 10).cast("double") / 2**32


def label_split(split: Split) -> Column:
    """`certify`, `fit` or `train`: what a query's human labels may be used for."""
    draw = query_hash_fraction("labels")
    return F.when(draw < split.certify, "certify").when(draw < split.certify + split.fit, "fit").otherwise("train")
