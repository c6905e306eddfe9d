"""Small files of ratings, and what `import` reads from them."""

from datetime import UTC, datetime

from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.ratings import read_ratings
from relcascade.scale import Scale
from tests.kit import make_settings

SCALES = {
    "default": Scale(),
    "named 1 to 4": Scale(names=("1", "2", "3", "4")),
    "counting down": Scale(names=("3", "2", "1", "0")),
    "partly numbers": Scale(names=("None", "2", "3", "+")),
    "cut points": Scale(rating_range=(1, 3), cut_points=(1.84, 2.17, 2.51, 2.84)),
    "numbers and cut points": Scale(names=("1", "2", "3", "4"), rating_range=(1, 3), cut_points=(1.5, 2, 2.5)),
}


def read(path, text=None, settings=None, scale=SCALES["default"], **options):
    if text is not None:
        path.write_text(text)
    settings = settings or make_settings(path.parent, scale=scale)
    return read_ratings(RatingFile(path, **options), settings, datetime.now(UTC))[1]


def cells(ratings):
    return ratings[["query", "product_id", "grade", "rater"]].to_numpy().tolist()


def labels(grades, query="sofa"):
    """Rows as an export streams them to a writer."""
    shared = {"query_id": "q1", "query": query, "locale": "", "best_position": 1}
    return [shared | {"product_id": f"0{n}", "product_text": f"Sofa {n}", "grade": g} for n, g in enumerate(grades)]


def task(rater, grade, time=None, product="2"):
    """One of Label Studio's, with one annotation."""
    annotation = {"completed_by": rater, "updated_at": time, "result": [{"value": {"choices": [grade]}}]}
    key = f"purpose=override&locale=&query=red+sofa&product_id={product}"
    return {"data": {"title": "Blue Pan", "relcascade_key": key}, "annotations": [annotation]}
