"""A generated shop: its catalogue, ratings and search log. No person rated any of it."""

import random
from dataclasses import dataclass
from datetime import date
from itertools import product
from pathlib import Path

import pandas as pd

DAYS = (date(2026, 1, 5), date(2026, 1, 6))

_DEPARTMENTS = {
    "furniture": ("sofa", "desk", "chair", "bookshelf"),
    "kitchen": ("kettle", "toaster", "blender", "pan"),
    "clothing": ("jacket", "sweater", "scarf", "shirt"),
}
_DEPARTMENT_OF = {kind: department for department, kinds in _DEPARTMENTS.items() for kind in kinds}
_COLOURS = ("red", "blue", "green", "black", "white", "grey")
_STYLES = ("", "modern", "classic", "compact", "large", "cheap", "vintage", "sturdy", "simple", "elegant")
_BRANDS = ("Alder", "Brill", "Corvo", "Dunmore", "Elkin")
# How often a rater picks a neighbouring grade instead. It differs, so that some pairs are harder than others.
_DISAGREEMENT = {"furniture": 0.02, "kitchen": 0.15, "clothing": 0.35}
_RANKER_NOISE = {"keywords": 1.6, "learned": 0.8}


@dataclass(frozen=True)
class _Product:
    id: str
    title: str
    kind: str
    colour: str
    accessory: bool


@dataclass(frozen=True)
class _Query:
    text: str
    kind: str
    colour: str


def _true_grade(query: _Query, item: _Product) -> int:
    if item.kind != query.kind:
        return int(_DEPARTMENT_OF[item.kind] == _DEPARTMENT_OF[query.kind])
    return 2 if item.accessory else 3 + (item.colour == query.colour)


def _catalogue() -> list[_Product]:
    variants = product(_DEPARTMENT_OF, _COLOURS, _BRANDS, (False, True))
    return [
        _Product(f"{number:05}", f"{brand} {colour} {kind}{' repair kit' * accessory}".title(), kind, colour, accessory)
        for number, (kind, colour, brand, accessory) in enumerate(variants)
    ]


def _candidates(query: _Query, catalogue: list[_Product], rng: random.Random, each: int) -> list[_Product]:
    """`each` products of every grade."""
    by_grade: list[list[_Product]] = [[] for _ in range(5)]
    for item in catalogue:
        by_grade[_true_grade(query, item)].append(item)
    return [item for items in by_grade for item in rng.sample(items, each)]


def _rating(query: _Query, item: _Product, rng: random.Random) -> int:
    grade = _true_grade(query, item)
    if rng.random() < _DISAGREEMENT[_DEPARTMENT_OF[query.kind]]:
        return rng.choice([other for other in (grade - 1, grade + 1) if 0 <= other <= 4])
    return grade


def _log(queries: list[_Query], catalogue: list[_Product], rng: random.Random) -> pd.DataFrame:
    rows = []
    for day in DAYS:
        for query in rng.sample(queries, len(queries) * 3 // 4):
            items = _candidates(query, catalogue, random.Random(query.text), each=3)
            views = int(rng.paretovariate(1) * 5)
            for ranker, noise in _RANKER_NOISE.items():
                scored = sorted(((rng.gauss(_true_grade(query, item), noise), item.id) for item in items), reverse=True)
                rows += [(day, ranker, query.text, rank, views, *each) for rank, each in enumerate(scored[:12], 1)]
    return pd.DataFrame(rows, columns=["day", "ranker", "query", "position", "impressions", "score", "product_id"])


def write_shop(folder: Path, rated_queries: int = 600, logged_queries: int = 120) -> None:
    """Writes `products.parquet`, `search_log.parquet` and `labels.csv`. No logged query is rated."""
    rng = random.Random(0)
    catalogue = _catalogue()
    combinations = product(_STYLES, _COLOURS, _DEPARTMENT_OF)
    queries = [_Query(f"{style} {colour} {kind}".strip(), kind, colour) for style, colour, kind in combinations]
    rng.shuffle(queries)
    ratings = [
        (query.text, item.id, item.title, _rating(query, item, rng))
        for query in queries[:rated_queries]
        for item in _candidates(query, catalogue, rng, each=2)
    ]
    products = [(item.id, item.title, _DEPARTMENT_OF[item.kind]) for item in catalogue]
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(ratings, columns=["query", "product_id", "title", "grade"]).to_csv(folder / "labels.csv", index=False)
    pd.DataFrame(products, columns=["product_id", "title", "department"]).to_parquet(folder / "products.parquet")
    _log(queries[-logged_queries:], catalogue, rng).to_parquet(folder / "search_log.parquet")
