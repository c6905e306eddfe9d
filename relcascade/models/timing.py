"""What a pair costs at a stage."""

import time
from collections.abc import Sequence

from relcascade.models.scorer import Scorer

_PAIRS = 1024
_ROUNDS = 3


def seconds_per_pair(scorer: Scorer, queries: Sequence[str], products: Sequence[str]) -> float:
    """The best of a few rounds, since warming up and other work on the machine only ever add time."""
    queries, products = queries[:_PAIRS], products[:_PAIRS]
    rounds = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        scorer.score(queries, products)
        rounds.append(time.perf_counter() - start)
    return min(rounds) / len(queries)
