import pyarrow as pa

from relcascade.config.data import Template
from relcascade.models.text import normalize_query, product_text


def test_queries_that_differ_in_case_spacing_or_unicode_form_are_one():
    spellings = ["Caf\u00e9 table", " cafe\u0301\t\nTABLE", "\uff43af\u00e9\u00a0table\u200b"]
    assert set(normalize_query(pa.array(spellings)).to_pylist()) == {"caf\u00e9 table"}


def test_a_blank_title_gives_no_text_and_a_missing_field_reads_as_empty():
    fields = {"title": pa.array(["A  {sofa}", " ", None, "De\u0301sk"]), "brand": pa.array(["Elkin", "x", "x", None])}
    texts = product_text(Template(product="{brand} {title}!"), fields)
    assert texts.to_pylist() == ["Elkin A {sofa}!", None, None, "D\u00e9sk!"]
