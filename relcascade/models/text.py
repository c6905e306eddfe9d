"""From raw query and product fields to the text that every model reads.

Written on Arrow arrays so that training, Spark and plain Python share one definition.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from relcascade.templates import template_parts

if TYPE_CHECKING:
    from relcascade.config.data import Template

MAX_QUERY_CHARACTERS = 500


def tidy(text: pa.Array) -> pa.Array:
    """In NFC, with one space for each run of spaces, control characters and zero-width spaces. Null becomes empty."""
    spaced = pc.replace_substring_regex(
        pc.utf8_normalize(pc.fill_null(text, ""), "NFC"), r"[\pZ\p{Cc}\x{200B}\x{FEFF}]+", " "
    )
    return pc.utf8_trim(spaced, " ")


def normalize_query(query: pa.Array) -> pa.Array:
    """One spelling for queries that differ only in case, spacing or Unicode form."""
    return tidy(pc.utf8_lower(pc.utf8_normalize(query, "NFKC")))


def product_text(template: Template, fields: Mapping[str, pa.Array]) -> pa.Array:
    """The filled product template. Null where the title is blank; any other missing field reads as empty."""
    texts = {name: tidy(fields[name]).cast(pa.string()) for name in template.fields}
    pieces = [piece for text, name in template_parts(template.product) for piece in (text, texts.get(name or "", ""))]
    return pc.if_else(pc.equal(texts["title"], ""), None, tidy(pc.binary_join_element_wise(*pieces, "")))
