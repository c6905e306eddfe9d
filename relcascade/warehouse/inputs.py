"""Model input as Spark columns, on the definitions in `models.text`."""

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from relcascade.config.data import Split, Template
from relcascade.models import text


def normalized(query: str) -> Column:
    return F.arrow_udf(text.normalize_query, "string")(F.col(query))  # type: ignore[call-overload]


def product_text(template: Template, fields: str) -> Column:
    """From a map of product fields. Null where the title is blank."""

    def fill(*columns: pa.Array) -> pa.Array:
        return text.product_text(template, dict(zip(template.fields, columns, strict=True)))

    udf = F.arrow_udf(fill, "string")  # type: ignore[call-overload]
    return udf(*(F.try_element_at(fields, F.lit(name)) for name in template.fields))


def input_key() -> Column:
    """Of `normalized_query` and `product_text`. Neither can hold the line break that parts them."""
    return F.substring(F.sha2(F.concat_ws("\n", "normalized_query", "product_text"), 256), 1, 32)


def query_draw(salt: str) -> Column:
    """A number in [0, 1) that depends only on the salt and `normalized_query`."""
    digest = F.sha2(F.concat_ws("\n", F.lit(salt), "normalized_query"), 256)
    return F.conv(F.substring(digest, 1, 8), 16, 10).cast("double") / 2**32


def label_split(split: Split) -> Column:
    """`certify`, `fit` or `train`: what a query's human labels may be used for."""
    draw = query_draw("labels")
    return F.when(draw < split.certify, "certify").when(draw < split.certify + split.fit, "fit").otherwise("train")
