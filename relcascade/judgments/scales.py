"""Translating a file's values into ratings on our scale. The same number may mean another grade in another tool."""

from collections.abc import Mapping

import pandas as pd

from relcascade.errors import UserError
from relcascade.formats.opensearch import LIST
from relcascade.judgments.layouts import Cells, RatingFile
from relcascade.scale import Scale, comparable

_VALUES_SHOWN = 12


def our_ratings(cells: Cells, file: RatingFile, scale: Scale) -> pd.Series:
    """Spells each row's rating so that `scale.grade` reads it correctly. A value that --grade omits becomes blank."""
    values, labels = cells.rows["grade"], cells.their_scale or {}
    if file.grades or [scale.named(label) for label in labels.values()] == list(range(scale.size)):
        return _translated(values, file.grades or labels, scale)
    if cells.their_scale is not None and not file.same_scale:
        lists = [part for _, part in values.groupby(cells.rows[LIST].to_numpy())] if LIST in cells.rows else [values]
        for part in lists:
            _require_our_scale(labels or dict.fromkeys(part.unique(), ""), file, scale)
    return values.map({value: _by_name(value, scale) for value in values.unique()}) if cells.by_name else values


def _by_name(value: str, scale: Scale) -> str:
    grade = scale.named(value)
    return value if grade is None else scale.rating(grade)


def _translated(values: pd.Series, meanings: Mapping[str, str], scale: Scale) -> pd.Series:
    ratings = {comparable(theirs): _by_name(ours, scale) for theirs, ours in meanings.items()}
    if off := [rating for rating in ratings.values() if scale.grade(rating) is None]:
        raise UserError(f"--grade maps a value to {off[0]!r}, which is not a grade. Give {scale.describe()}.")
    return values.map({value: ratings.get(comparable(value), "") for value in values.unique()})


def _require_our_scale(labels: Mapping[str, str], file: RatingFile, scale: Scale) -> None:
    """Refuses another tool's values unless they are our grade names, or numbers that reach both ends of our scale.

    `labels` maps each value to its label, which is blank if the file gives none.
    """
    grades = {value: scale.grade(value) for value in labels}
    numbers = {number: grade for value, grade in grades.items() if isinstance(number := comparable(value), float)}
    # Our own exports number the grades from 0, even on a scale where raters type other numbers.
    may_count_from_zero = set(numbers) <= set(range(scale.size)) and any(n != grade for n, grade in numbers.items())
    fits = not may_count_from_zero and all(
        grade is not None and scale.named(labels[value]) in (None, grade) for value, grade in grades.items()
    )
    if fits and (not numbers or (min(numbers), max(numbers)) == scale.ends):
        return
    ordered = [f"{number:g}" for number in sorted(numbers)] + [v for v in labels if comparable(v) not in numbers]
    shown, more = ordered[:_VALUES_SHOWN], " ..." * (len(ordered) > _VALUES_SHOWN)
    raise UserError(
        f"{file.path} has the ratings {', '.join(shown)}{more}, and may be on another scale than yours. Say which "
        f"grade each one means: {' '.join(f'--grade {value}=NAME' for value in shown)}{more}. From worst to best, "
        f"the names are {', '.join(scale.names)}."
        + " If the file is on your scale, give --same-scale instead." * fits
        + f" In a file that relcascade wrote, 0 means the grade {scale.names[0]}, and so on." * may_count_from_zero
    )
