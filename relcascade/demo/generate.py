"""A generated shop: its catalogue, ratings and search log. No person rated any of it."""

import random
import re
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import pandas as pd

from relcascade.errors import UserError

DAYS = (date(2026, 1, 5), date(2026, 1, 6))
RARE_QUERIES = 5000

_DEPARTMENTS = {
    "furniture": ("sofa", "desk", "chair", "bookshelf"),
    "kitchen": ("kettle", "toaster", "blender", "pan"),
    "clothing": ("jacket", "sweater", "scarf", "shirt"),
}
_DEPARTMENT_OF = {kind: department for department, kinds in _DEPARTMENTS.items() for kind in kinds}
_COLOURS = ("red", "blue", "green", "black", "white", "grey")
_STYLES = ("", "modern", "classic", "compact", "large", "cheap", "vintage", "sturdy", "simple", "elegant")
_BRANDS = ("Alder", "Brill", "Corvo", "Dunmore", "Elkin")
# How often a generated rating is one grade off. It varies, so that some pairs are harder than others.
_DISAGREEMENT = {"furniture": 0.02, "kitchen": 0.15, "clothing": 0.35}
_PURPOSES = ("on sale", "for kids", "for home", "for work", "as a gift", "under 50", "in stock", "best rated")
_RANKER_NOISE = {"keywords": 1.6, "learned": 0.8}
_LOG_COLUMNS = ["day", "ranker", "query", "position", "impressions", "score", "product_id", "revenue"]
_SAMPLE_SETTINGS = {
    'table = "search.results"': 'path = "search_log.csv"',
    'table = "search.products"': 'path = "products.csv"',
    "# features": 'features = ["score"]',
    "# ranker": 'ranker = "ranker"',
    "# impressions": 'impressions = "impressions"',
    "# revenue": 'revenue = "revenue"',
    '# slices = ."category': 'slices = ["department"]',
}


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
    """Picks `each` products of every grade."""
    by_grade: list[list[_Product]] = [[] for _ in range(5)]
    for item in catalogue:
        by_grade[_true_grade(query, item)].append(item)
    return [item for items in by_grade for item in rng.sample(items, each)]


def _rating(query: _Query, item: _Product, rng: random.Random) -> int:
    grade = _true_grade(query, item)
    if rng.random() < _DISAGREEMENT[_DEPARTMENT_OF[query.kind]]:
        return rng.choice([other for other in (grade - 1, grade + 1) if 0 <= other <= 4])
    return grade


def _revenue(query: _Query, item: _Product, rank: int, views: int) -> float:
    """Better products earn more, and so do higher places."""
    return round(0.05 * views * (1 + _true_grade(query, item)) / rank, 2)


def _log(queries: list[_Query], catalogue: list[_Product], rng: random.Random) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for day in DAYS:
        for query in rng.sample(queries, len(queries) * 3 // 4):
            items = _candidates(query, catalogue, random.Random(query.text), each=3)
            views = int(rng.paretovariate(1) * 5)
            for ranker, noise in _RANKER_NOISE.items():
                scores = {item: rng.gauss(_true_grade(query, item), noise) for item in items}
                for rank, item in enumerate(sorted(items, key=scores.__getitem__, reverse=True)[:12], 1):
                    revenue = _revenue(query, item, rank, views)
                    rows.append((day, ranker, query.text, rank, views, scores[item], item.id, revenue))
    return rows


def _rare_searches(queries: list[_Query], catalogue: list[_Product], count: int) -> list[tuple[object, ...]]:
    """A day of many queries that are searched once, as a real log has. Certifying a cascade needs that many."""
    rng, rows = random.Random(1), list[tuple[object, ...]]()
    for query, purpose in rng.sample(list(product(queries, _PURPOSES)), count):
        for rank, item in enumerate(rng.sample(_candidates(query, catalogue, rng, each=1), 2), 1):
            score = rng.gauss(_true_grade(query, item), _RANKER_NOISE["keywords"])
            search = DAYS[0] - timedelta(days=1), "keywords", f"{query.text} {purpose}"
            rows.append((*search, rank, 1, score, item.id, _revenue(query, item, rank, 1)))
    return rows


def write_shop(
    folder: Path, rated_queries: int = 600, logged_queries: int = 120, rare_queries: int = 0, as_csv: bool = False
) -> None:
    """Writes `labels.csv`, and `products` and `search_log` as Parquet or CSV. No logged query is rated."""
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
    log = _log(queries[-logged_queries:], catalogue, rng) + _rare_searches(queries, catalogue, rare_queries)
    sources = {
        "products": pd.DataFrame(products, columns=["product_id", "title", "department"]),
        "search_log": pd.DataFrame(log, columns=_LOG_COLUMNS),
    }
    for name, rows in sources.items():
        if as_csv:
            rows.round(3).to_csv(folder / f"{name}.csv", index=False)
        else:
            rows.to_parquet(folder / f"{name}.parquet")


def write_sample(folder: Path, settings: str) -> str:
    """Writes a shop as CSV files, and returns the text of `relcascade init`'s settings, edited to read them."""
    if taken := [name for name in ("labels.csv", "products.csv", "search_log.csv") if (folder / name).exists()]:
        raise UserError(f"{folder / taken[0]} exists already. Give --sample a new folder.")
    write_shop(folder, rare_queries=RARE_QUERIES, as_csv=True)
    for line, edited in _SAMPLE_SETTINGS.items():
        settings = re.sub(f"(?m)^{line}.*", edited, settings, count=1)
    return settings
