"""The sheet on which people grade the pairs that a comparison turns on."""

from urllib.parse import parse_qsl

import pandas as pd

from relcascade.analysis.comparison.audit import PAIR
from relcascade.analysis.comparison.sides import Sides
from relcascade.errors import UserError
from relcascade.formats.ranked import Source
from relcascade.formats.sheets import COMPARISON, KEY, sheet_entry

_KEYED = [*PAIR, "chance", "drawn"]


def blank_sheet(sides: Sides, drawn: pd.DataFrame) -> pd.DataFrame:
    """It shows raters neither the model's grades nor which side ranked a product higher."""
    purpose, shown = {"purpose": COMPARISON, "of": sides.identity}, ("query", "product_text", "locale", "product_id")
    return pd.DataFrame(
        sheet_entry({name: row[name] for name in shown}, purpose | {name: row[name] for name in _KEYED})
        for row in drawn.to_dict("records")
    )


def sheet_grades(sides: Sides, sheet: Source) -> pd.DataFrame:
    """One row for each graded pair. A named rater has one vote, their last, and the lower median counts."""
    name, votes = sheet.name, list[list[object]]()
    for number, text, rating, rater in sheet.rows.itertuples():
        if not rating:
            continue
        key = dict(parse_qsl(text, keep_blank_values=True))
        if key.get("purpose") in ("train", "audit", "override"):
            raise UserError(f"{name} is a sheet of `relcascade export`. Load it with `relcascade import` instead.")
        try:
            vote = [*(key[column] for column in PAIR), float(key["chance"]), int(key["drawn"])]
        except (KeyError, ValueError) as error:
            raise UserError(f"Row {number} of {name} has no whole {KEY}. Restore it from the blank sheet.") from error
        if key.get("of") != sides.identity:
            raise UserError(
                f"{name} was drawn to compare {key.get('of')}, and this is a comparison of {sides.identity}. "
                "Repeat the comparison that wrote the sheet, or write a new sheet for this one."
            )
        named = sides.scale.named(rating)
        if (grade := sides.scale.grade(rating) if named is None else named) is None:
            raise UserError(f"Row {number} of {name} has the grade {rating[:40]!r}. Give {sides.scale.describe()}.")
        votes.append([*vote, rater or len(votes), grade])
    if not votes:
        raise UserError(f"{name} has no grades. Have people fill in its column `grade`.")
    rows = pd.DataFrame(votes, columns=[*_KEYED, "rater", "grade"]).drop_duplicates([*PAIR, "rater"], keep="last")
    chances = rows.groupby(PAIR[:2])["chance"].nunique()
    if rows["drawn"].nunique() > 1 or chances.max() > 1 or len(chances) > rows["drawn"].max():
        raise UserError(f"{name} mixes rows of several sheets. Give the rows of one sheet only.")
    return rows.groupby(_KEYED, as_index=False)["grade"].quantile(0.5, interpolation="lower")
