"""The summary that `relcascade import` prints."""

import pandas as pd

from relcascade.scale import Scale
from relcascade.terminal import table

_PAIR = ["locale", "normalized_query", "product_id"]
SUMMARY_COLUMNS = [*_PAIR, "query", "row", "rater", "grade", "purpose"]
_PURPOSES = {
    "train": ("for training", "Next, run `relcascade train`."),
    "audit": ("as an audit", "Next, run `relcascade agreement` to compare the model with the raters."),
    "override": (
        "as overrides",
        "They apply to every later run. To apply them to a published day, run `relcascade run --day YYYY-MM-DD`.",
    ),
}


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def grade_counts(grades: pd.Series, scale: Scale, heading: str) -> str:
    """Formats a table that gives each grade's name and its count."""
    return table(["Grade", heading], ([name, f"{(grades == n).sum():,}"] for n, name in enumerate(scale.names)))


def describe_import(ratings: pd.DataFrame, scale: Scale, import_id: str, is_new: bool) -> str:
    """`ratings` has the `SUMMARY_COLUMNS`, in the file's order."""
    use, next_step = _PURPOSES[ratings["purpose"].iloc[0]]
    size = f"{counted(len(ratings), 'rating')} of {counted(ratings['normalized_query'].nunique(), 'query', 'queries')}"
    outcome = "Imported {} {}." if is_new else "Nothing changed: the file's {} had already been imported {}."
    ending = f"{outcome.format(size, use)} The import's id is {import_id}.\n{next_step}"
    parts = grade_counts(ratings["grade"], scale, "Ratings"), _conflicts(ratings, scale), _repeats(ratings), ending
    return "\n\n".join(filter(None, parts))


def _conflicts(ratings: pd.DataFrame, scale: Scale) -> str:
    distinct = ratings.drop_duplicates([*_PAIR, "grade"])
    pairs = distinct[distinct.duplicated(_PAIR, keep=False)].groupby(_PAIR, sort=False)
    if not pairs.ngroups:
        return ""
    _, example = next(iter(pairs))
    grades = " and ".join(f"{scale.names[each.grade]} in row {each.row}" for each in example.itertuples())
    rule = "Training uses each grade's share" if ratings["purpose"].iloc[0] == "train" else "The lower median counts"
    return (
        f"{counted(pairs.ngroups, 'pair has', 'pairs have')} conflicting grades. For example, product "
        f"{example['product_id'].iloc[0]!r} for the query {example['query'].iloc[0]!r} is graded {grades}. {rule}."
    )


def _repeats(ratings: pd.DataFrame) -> str:
    if not (count := (ratings.duplicated([*_PAIR, "rater"]) & ratings["rater"].notna()).sum()):
        return ""
    repeats = counted(count, "rating repeats", "ratings repeat")
    return f"{repeats} a pair that the same rater has graded. Each rater has one vote, which is their latest rating."
