"""The generated log of the shop that the tests of published days share. Its text is awkward on purpose."""

from datetime import date
from itertools import product

import numpy as np

from tests.kit import WORDS

FIRST, SECOND = date(2026, 1, 1), date(2026, 1, 2)
SCRIPT = "<script>document.title = 'ran'</script>"
QUERIES = ["=1+1", "0123", *map(" ".join, product(WORDS[20:26], WORDS[6:16]))]
TITLES = {f"0{number} x": f"{WORDS[number]} {WORDS[20 + number]} {SCRIPT}" for number in range(6)}
RANKERS = ("plain", "$b^ <i>")


def log(day, queries):
    rng, sales = np.random.default_rng(day.day), np.random.default_rng(day.day + 10)
    return [
        (
            *(day, ranker, query, item, place, 1 + len(query), rng.random(), "phone" if len(query) % 2 else "desk"),
            *(sales.choice(["alder", "<i>brill"]), sales.exponential() if sales.random() < 0.5 else None),
        )
        for ranker, query in product(RANKERS, queries)
        for place, item in enumerate(rng.permutation(list(TITLES)), 1)
    ]


def write(shop, titles):
    shop.write(shop.log, titles, "views", "score", "device", "advertiser", "spend")
