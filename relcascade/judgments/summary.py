"""The summary that `relcascade import` prints."""

import math

import pandas as pd

from relcascade.config.data import Split
from relcascade.scale import Scale
from relcascade.terminal import counted, table

_PAIR = ["locale", "normalized_query", "product_id"]
SUMMARY_COLUMNS = [*_PAIR, "query", "row", "rater", "grade", "purpose"]
_FEWEST_PAIRS, _FEWEST_QUERIES = 300, 30
_PAIRS_FOR_A_CLEAR_GAIN = 3000
_PAIRS_FOR_A_MARGIN = 30_000
_PURPOSES = {
    "train": ("for training", "Next, run `relcascade train`."),
    "audit": ("as an audit", "Next, run `relcascade agreement` to compare the model with the raters."),
    "override": (
        "as overrides",
        "They apply to every later run. To apply them to a published day, run `relcascade run --day YYYY-MM-DD`.",
    ),
}


def grade_counts(grades: pd.Series, scale: Scale, heading: str) -> str:
    """Formats a table that gives each grade's name and its count."""
    return table(["Grade", heading], ([name, f"{(grades == n).sum():,}"] for n, name in enumerate(scale.names)))


def expectations(pairs: int, queries: int, split: Split) -> str:
    """Says what a project can do with this many training labels. docs/measurements.md has the figures behind it."""
    size = f"The project has {counted(pairs, 'labelled pair')} of {counted(queries, 'query', 'queries')}."
    if pairs < _FEWEST_PAIRS or queries < _FEWEST_QUERIES:
        return (
            f"{size} That is too few: a release needs about {_FEWEST_PAIRS} pairs of {_FEWEST_QUERIES} queries.\n"
            "To get more, run `relcascade export next` for people to grade, or `relcascade bootstrap` to ask an LLM."
        )
    gain = "about as good as" if pairs < _PAIRS_FOR_A_CLEAR_GAIN else "better than"
    points = 196 * math.sqrt(0.25 / (pairs * (split.fit + split.certify)))
    lines = [
        f"{size} With this many, you can expect:",
        f"- a judge that is {gain} the pretrained reranker, if your stages start from one",
        f"- to know its accuracy to within about {counted(math.ceil(points), 'percentage point')}",
        "- a cascade that saves compute, if your search log has a few thousand distinct queries",
    ]
    if pairs < _PAIRS_FOR_A_MARGIN:
        lines.append("They are probably too few to certify that saving on the labels themselves, with routing.margin.")
    return "\n".join(lines)


def describe_import(ratings: pd.DataFrame, scale: Scale, import_id: str, is_new: bool, outlook: str = "") -> str:
    """`ratings` has the `SUMMARY_COLUMNS`, in the file's order. `outlook` goes before the closing lines."""
    use, next_step = _PURPOSES[ratings["purpose"].iloc[0]]
    size = f"{counted(len(ratings), 'rating')} of {counted(ratings['normalized_query'].nunique(), 'query', 'queries')}"
    outcome = "Imported {} {}." if is_new else "Nothing changed: the file's {} had already been imported {}."
    ending = f"{outcome.format(size, use)} The import's id is {import_id}.\n{next_step}"
    counts = grade_counts(ratings["grade"], scale, "Ratings")
    return "\n\n".join(filter(None, [counts, _conflicts(ratings, scale), _repeats(ratings), outlook, ending]))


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
