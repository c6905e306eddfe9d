"""Says what each root cause means, in words that can follow "because"."""

CAUSE_WORDS = {
    "misordered": "the top results are in the wrong order",
    "buried": "better results stand below the top ones",
    "missed_retrieval": "better products were found only by other rankers or searches",
    "nothing_better_seen": "no ranker found a good product",
}
