"""Chooses the queries to fix first. They come in groups, so that a frequent query's small fault hides no grave one."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from relcascade.analysis.queries import Graded, query_ids
from relcascade.analysis.report.batches import largest
from relcascade.tables.published import QUERY_NDCG, ROOT_CAUSES
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period

FAILING_NDCG = 0.5
_QUERIES_SHOWN = 5
_CANDIDATES = 50
_RESULTS_SHOWN = 10
_KEY = ("ranker", "locale", "normalized_query")

_NOTHING_GOOD = pc.field("cause") == "nothing_better_seen"
_IS_LOW = pc.field("ndcg") < FAILING_NDCG
# The gravest first. A null, as for a list without a fault, matches none.
_GROUPS = {"failing": ~_NOTHING_GOOD & _IS_LOW, "nothing_good": _NOTHING_GOOD, "improvable": ~_NOTHING_GOOD & ~_IS_LOW}


def fault_groups(today: Period, k: int, changes: Rows) -> Rows:
    """Each group has its `kind`, its number of `lists`, and the `queries` that cost the most searches."""
    collapsed = [row | {"ranker": change["ranker"]} for change in changes for row in change["worst"]]
    was = {_key(row): row for row in sorted(collapsed, key=lambda row: -row["cost"])[:_QUERIES_SHOWN]}
    texts, counts = {key[-1] for key in was}, Counter[str]()
    tops: dict[str, list[pa.Table]] = {kind: [] for kind in _GROUPS}
    for batch in today.scan(ROOT_CAUSES):
        for kind, condition in _GROUPS.items():
            counts[kind] += len(rows := batch.filter(condition))
            tops[kind].append(largest([rows], _CANDIDATES, "traffic_lost", *_KEY))
    causes = {_key(row): row for row in today.rows(ROOT_CAUSES, normalized_query=texts)} if was else {}
    fallen = [causes[key] | {"was": row["first"], "ndcg": row["second"]} for key, row in was.items() if key in causes]
    groups: Rows = [{"kind": "collapsed", "lists": sum(change["collapsed"] for change in changes), "queries": fallen}]
    for kind, parts in tops.items():
        rows = largest(parts, _CANDIDATES, "traffic_lost", *_KEY).to_pylist()
        queries: dict[tuple[str, ...], Any] = {}
        for row in (row for row in rows if _key(row) not in was):
            queries.setdefault(_key(row)[1:], row)  # Rankers often share a fault, so each query is shown once.
        groups.append({"kind": kind, "lists": counts[kind], "queries": list(queries.values())[:_QUERIES_SHOWN]})
    _add_results(today, k, [query for group in groups for query in group["queries"]])
    return [group for group in groups if group["queries"]]


def _key(row: dict[str, str]) -> tuple[str, ...]:
    return tuple(row[name] for name in _KEY)


def _add_results(today: Period, k: int, queries: Rows) -> None:
    if not queries:
        return
    texts = {query["normalized_query"] for query in queries}
    lists = Graded.published(today, texts)
    rates = today.rows(QUERY_NDCG, [*_KEY, "zero_result_rate"], k=[k], normalized_query=texts)
    empty = {_key(row): row["zero_result_rate"] for row in rates}
    ids = query_ids(pa.Table.from_pylist([dict(zip(_KEY, _key(query), strict=True)) for query in queries]))
    for query, query_id in zip(queries, ids, strict=True):
        query["zero_result_rate"] = empty.get(_key(query))
        query["results"] = lists.top_results(query["ranker"], query_id, min(k, _RESULTS_SHOWN))
