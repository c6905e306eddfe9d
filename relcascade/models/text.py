"""Turning raw queries and product fields into the text that every model reads.

These functions take Arrow arrays, so that training, Spark and plain Python all run the same code.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from relcascade.templates import template_parts

if TYPE_CHECKING:  # A bare GPU host has no pydantic.
    from relcascade.config.data import Template

MAX_QUERY_CHARACTERS = 500


def clean_text(text: pa.Array) -> pa.Array:
    """Applies NFC, and collapses whitespace, control characters and zero-width spaces. Null becomes empty."""
    spaced = pc.replace_substring_regex(
        pc.utf8_normalize(pc.fill_null(text, ""), "NFC"), r"[\pZ\p{Cc}\x{200B}\x{FEFF}]+", " "
    )
    return pc.utf8_trim(spaced, " ")


def normalize_query(query: pa.Array) -> pa.Array:
    """Gives the same text for queries that differ only in case, spacing or Unicode form."""
    return clean_text(pc.utf8_lower(pc.utf8_normalize(query, "NFKC")))


def query_rejections(length: Any) -> dict[str, Any]:
    """Maps each reason to reject a query to its condition on the normalized `length`, a Spark or pandas column."""
    return {"blank_query": length == 0, "query_too_long": length > MAX_QUERY_CHARACTERS}


def normalize_locale(text: str) -> str:
    """Spells a locale as a language tag, such as `us`, `en-US` or `zh-Hant-TW`."""
    language, *subtags = text.strip(" ").lower().replace("_", "-").split("-", 2)
    cased = [tag.upper() if len(tag) == 2 else tag.capitalize() if len(tag) == 4 else tag for tag in subtags]
    return "-".join([language, *cased])


def product_text(template: "Template", fields: Mapping[str, pa.Array]) -> pa.Array:
    """Fills the product template. A blank title gives null, which rejects the pair. Other fields may be missing."""
    texts = {name: clean_text(fields[name]).cast(pa.string()) for name in template.fields}
    pieces = [piece for text, name in template_parts(template.product) for piece in (text, texts.get(name or "", ""))]
    return pc.if_else(pc.equal(texts["title"], ""), None, clean_text(pc.binary_join_element_wise(*pieces, "")))
