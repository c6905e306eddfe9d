from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from relcascade.scoring.cache import cached_scores, scores_for, scores_of
from relcascade.tables.history import STAGE_SCORES
from relcascade.warehouse.frames import persisting


def store(warehouse, *scores):
    """Each score is its key, its age in days and its one probability."""
    rows = [
        {"input_key": key, "scored_at": datetime.now(UTC) - timedelta(days=age), "probabilities": [probability]}
        | {"model_version": "v", "truncated": False, "seconds": 1.0, "run_id": "first"}
        for key, age, probability in scores
    ]
    warehouse.append(STAGE_SCORES, warehouse.rows(STAGE_SCORES, rows))


def inputs(spark, keys):
    return spark.sql(f"SELECT col AS input_key, '' AS normalized_query, '' AS product_text FROM explode({keys})")


def test_a_score_in_use_is_renewed_once_and_an_unused_one_expires(warehouse):
    store(warehouse, ("used", 170, 0.25), ("used", 169, 0.5), ("unused", 170, 0.5), ("young", 80, 1), ("old", 181, 1))
    for run_id in ("second", "third"):
        with persisting() as persist:
            wanted = inputs(warehouse.spark, "array('used', 'young')")
            found = scores_for(warehouse, SimpleNamespace(version="v"), wanted, run_id, persist).collect()
        assert {row["input_key"]: row["probabilities"] for row in found} == {"used": [0.25], "young": [1]}
    rows = cached_scores(warehouse, "v").collect()
    assert {row["input_key"] for row in rows} == {"used", "unused", "young"}
    (renewed,) = [row for row in rows if row["run_id"] != "first"]
    assert (renewed["input_key"], renewed["probabilities"], renewed["run_id"]) == ("used", [0.25], "second-renewal")
    assert datetime.now(UTC).timestamp() - renewed["scored_at"].timestamp() < 3600


def test_a_look_up_finds_every_score_and_shuffles_few_others(spark):
    session = spark.newSession()
    session.conf.set("spark.sql.autoBroadcastJoinThreshold", -1)  # As on a large day.
    columns = "array(0.5) AS probabilities", "false AS truncated", "1 AS seconds", "'r' AS run_id", "now() AS scored_at"
    cached = session.range(20_000).selectExpr("md5(string(id)) AS input_key", *columns)
    found = scores_of(cached, inputs(session, "transform(sequence(-100, 199), n -> md5(string(n)))"))
    assert len(found.collect()) == 200
    shuffled, nodes = [], [found._jdf.queryExecution().executedPlan()]
    for node in nodes:
        nodes += [node.children().apply(number) for number in range(node.children().size())]
        if node.nodeName() == "Exchange":
            shuffled.append(node.metrics().apply("shuffleRecordsWritten").value())
    assert 200 <= max(shuffled) <= 300
