import io
import json
from datetime import date
from decimal import Decimal

from relcascade.formats.rows import Format, write_rows


def written(format, *row):
    out = io.StringIO()
    write_rows([f"c{number}" for number in range(len(row))], [row], format, out)
    return out.getvalue()


def test_json_is_strict_and_keeps_text_as_it_is():
    text = written(Format.json, "=1", float("nan"), date(2026, 1, 2), [0.5], Decimal("1.5"))
    assert json.loads(text) == [{"c0": "=1", "c1": None, "c2": "2026-01-02", "c3": [0.5], "c4": 1.5}]


def test_csv_text_does_not_become_a_formula():
    assert written(Format.csv, "=SUM(A1)", "-1", -2, None).splitlines()[1] == "'=SUM(A1),-1,-2,"


def test_a_table_keeps_leading_zeros_and_shows_control_characters():
    assert written(Format.table, "007", "\x1b[2J").splitlines()[2].split() == ["007", "\\x1b[2J"]


def test_json_keeps_columns_that_share_a_name():
    out = io.StringIO()
    write_rows(["ndcg", "ndcg"], [(1, 2)], Format.json, out)
    assert json.loads(out.getvalue()) == [{"ndcg": 1, "ndcg_2": 2}]
