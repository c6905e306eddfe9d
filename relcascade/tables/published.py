"""The published tables. A run replaces its day in each of them, and in `published_days` last."""

from relcascade.tables.table import (
    BEST_POSITION,
    DAY,
    GRADE,
    LOCALE,
    NORMALIZED_QUERY,
    PRODUCT_ID,
    PRODUCT_TEXT,
    QUERY,
    RANKER,
    RELEASE,
    RUN_ID,
    SLICE_SHARES,
    SLICES,
    TRUNCATED,
    Column,
    Table,
)


def _daily(name: str, description: str, key: tuple[str, ...], *columns: Column) -> Table:
    return Table(name, description, ("day", *key), ("day",), (DAY, *columns, RUN_ID, RELEASE))


CAUSES = ("misordered", "buried", "missed_retrieval", "nothing_better_seen")

_K = Column("k", "int", "The cut-off.")
_TRAFFIC = Column(
    "impressions",
    "double",
    "The query's searches. Where the log does not tell them apart, the impressions of its most shown position.",
)
_PROBABILITIES = Column("probabilities", "array<float>", "The calibrated chance of each grade, from 0 up.")
_LIST_SLICES = Column("slices", SLICES.type, "For each slice, the value that most of the query's searches had.")
_LIST_SHARES = Column("slice_shares", SLICE_SHARES.type, "How the query's searches split over each slice's values.")
_NDCG = Column("ndcg", "double", "NDCG@k on the published grades. Null where the ideal DCG is 0.")
METRICS = (
    _NDCG,
    Column("expected_ndcg", "double", "Expected DCG@k over expected ideal DCG@k, from the probabilities."),
    Column("judged_share", "double", "The share of the top k results that have a label."),
    Column("scaled_dcg", "double", "DCG@k over that of k top grades. No other ranker moves it."),
    Column(
        "defect_rate",
        "double",
        "The share of labelled top k results that people would put at or under the defect grade, "
        "estimated from the probabilities.",
    ),
    Column("zero_result_rate", "double", "The share of searches that found nothing."),
    Column("mrr", "double", "1 over the place of the first relevant result, or 0 if the top k hold none."),
    Column("precision", "double", "The relevant products in the top k, over k."),
)

LABELS = _daily(
    "labels",
    "One grade for each query and product that was shown.",
    ("locale", "query", "product_id"),
    LOCALE,
    QUERY,
    NORMALIZED_QUERY,
    PRODUCT_ID,
    GRADE,
    Column("confidence", "float", "The calibrated chance that a person would give the same grade."),
    _PROBABILITIES,
    Column("decided_by", "string", "The stage that gave the grade, `vote`, or `people` for an override."),
    TRUNCATED,
    Column("capped", "boolean", "Whether the spending cap kept the pair from a larger stage that it was bound for."),
    Column("text_changed", "boolean", "For an override: whether the product's text is no longer what was rated."),
)

ROUTING_ATTRIBUTION = _daily(
    "routing_attribution",
    "Where pairs left the cascade, and what each stage cost.",
    ("stage",),
    Column("stage", "string", "A stage's name, `vote` or `people`."),
    Column("stage_order", "int", "The stage's place in the cascade, from 1."),
    Column("pairs_in", "bigint", "Pairs that reached the stage."),
    Column("pairs_decided", "bigint", "Pairs whose label came from it."),
    Column("pairs_scored", "bigint", "Inputs that its model ran on in this run."),
    Column("pairs_cached", "bigint", "Pairs served by an earlier score, or by a pair with the same input."),
    Column("pairs_truncated", "bigint", "Pairs whose product text was shortened for it."),
    Column("seconds", "double", "Model time in this run, summed over tasks."),
    Column("cost", "double", "`pairs_scored` times the stage's cost; a pair on the largest stage costs 1."),
    Column("uncached_cost", "double", "The same for `pairs_in`: the cost with an empty cache."),
    Column(
        "dollars", "double", "`pairs_scored` times the stage's price for a pair; null if the release has no prices."
    ),
)

QUERY_NDCG = _daily(
    "query_ndcg",
    "The quality of each ranker's results for each query, as a mean over the query's searches.",
    ("ranker", "k", "locale", "query"),
    RANKER,
    _K,
    LOCALE,
    QUERY,
    NORMALIZED_QUERY,
    _TRAFFIC,
    _LIST_SLICES,
    _LIST_SHARES,
    Column("dcg", "double", "DCG@k as served. An unlabelled result keeps its place and gains nothing."),
    Column("ideal_dcg", "double", "DCG@k of the best results that any ranker showed for the query that day."),
    *METRICS,
    Column("audited", "boolean", "Whether a random audit of the day graded all of the query's labelled results."),
    Column("human_ndcg", "double", "NDCG@k on the audit's grades. Null unless audited, or where the ideal DCG is 0."),
)

DAILY_NDCG = _daily(
    "daily_ndcg",
    "Means over queries, for the whole day and for the searches with each slice value. Nulls are left out.",
    ("ranker", "k", "slice", "slice_value"),
    RANKER,
    _K,
    Column("slice", "string", "A slice column's name, or `all`."),
    Column("slice_value", "string", "The slice's value, or `all`."),
    Column("queries", "bigint", "Queries in the slice. One that was seen with several values counts under each."),
    Column("null_queries", "bigint", "Those whose NDCG is null, because nothing relevant was shown."),
    Column("weighted_ndcg", "double", "The mean of `ndcg`, weighted by traffic."),
    *METRICS,
    Column("audited_queries", "bigint", "Queries that a random audit graded wholly."),
    Column("human_ndcg", "double", "The mean NDCG of those alone, on the audit's grades."),
    Column("corrected_ndcg", "double", "The NDCG that people would give all the queries. Null under 30 audited."),
    Column("corrected_low", "double", "The lower end of its 95% interval."),
    Column("corrected_high", "double", "The upper end."),
)

TRAINING_DATA = _daily(
    "training_data",
    "Model-labelled pairs with their text, for training a ranker. No query here certifies or audits the judge.",
    ("locale", "query", "product_id"),
    LOCALE,
    QUERY,
    NORMALIZED_QUERY,
    PRODUCT_ID,
    PRODUCT_TEXT,
    GRADE,
    _PROBABILITIES,
    Column("soft_grade", "float", "The expected grade under `probabilities`."),
    Column("weight", "float", "The label's confidence."),
    BEST_POSITION,
    Column("hard_negative", "boolean", "Whether the grade is below the scale's middle, yet shown in the top k."),
    Column("split", "string", "`train`, `validation` or `test` (80:10:10). A query never changes split."),
)

ROOT_CAUSES = _daily(
    "root_causes",
    "Why each query's lists fall short, at the first k of the settings. The first three causes sum to 1 - NDCG.",
    ("ranker", "locale", "query"),
    RANKER,
    _K,
    LOCALE,
    QUERY,
    NORMALIZED_QUERY,
    _TRAFFIC,
    _LIST_SLICES,
    _LIST_SHARES,
    _NDCG,
    Column(
        "traffic_lost", "double", "Traffic times 1 - NDCG; all of the traffic where the cause is `nothing_better_seen`."
    ),
    Column(
        "cause",
        "string",
        "`nothing_better_seen` if no ranker found a product from the scale's middle up; otherwise the largest of "
        "the other three. Null for a list without fault, or without labels.",
    ),
    Column("misordered", "double", "NDCG that sorting the top k would win."),
    Column("buried", "double", "NDCG that the ranker's own results below k would win on top."),
    Column(
        "missed_retrieval", "double", "NDCG that the results of other rankers and searches would win on top of that."
    ),
    Column("nothing_better_seen", "double", "The share of a perfect list's DCG that no ranker found."),
    Column(
        "blamed_product_id", "string", "The top k product that loses most against the ideal list, over all searches."
    ),
    Column("blamed_text", "string", "Its product text."),
    Column("blamed_decided_by", "string", "The stage that graded it; null if it has no label."),
    Column("better_product_id", "string", "The best product that was not shown above it."),
    Column("better_text", "string", "Its product text."),
    Column("better_decided_by", "string", "The stage that graded the better product."),
    Column(
        "verdict_chance",
        "double",
        "The chance that people would grade the better product above the blamed or, for `nothing_better_seen`, "
        "find nothing good either.",
    ),
    Column("unsure", "boolean", "Whether that chance is under 2 in 3, or the blamed product has no label."),
)

ROOT_CAUSE_TOTALS = _daily(
    "root_cause_totals",
    "Sums of `root_causes` in units of traffic: for the whole day, for each slice value, and for each blamed product.",
    ("ranker", "slice", "slice_value"),
    RANKER,
    _K,
    Column("slice", "string", "`all`, a slice column's name, or `blamed_product_id`."),
    Column("slice_value", "string", "`all`, the slice's value, or the product."),
    Column("queries", "bigint", "Queries in the group."),
    Column("impressions", "double", "Their traffic."),
    Column("traffic_lost", "double", "The traffic that they lose."),
    Column("unsure_traffic_lost", "double", "The part of it whose verdict is unsure."),
    *(Column(cause, "double", f"The part of the lost traffic that is due to `{cause}`.") for cause in CAUSES),
)

DEFECTS = _daily(
    "defects",
    "Sums over the results that were shown, for the whole day and by each result's own slice values.",
    ("ranker", "slice", "slice_value"),
    RANKER,
    Column("slice", "string", "A slice column's name, or `all`."),
    Column("slice_value", "string", "The result's value in that column, or `all`."),
    Column("impressions", "double", "The times that such results were shown, at any place."),
    Column("labelled_impressions", "double", "The impressions of the results that have a label."),
    Column("defect_impressions", "double", "Those of them that were defects, estimated from the probabilities."),
    Column("defect_rate", "double", "`defect_impressions` over `labelled_impressions`."),
    Column("revenue", "double", "What the results earned; null if the log names none for them."),
    Column("defect_revenue", "double", "The part of it that defects earned, estimated in the same way."),
)

PUBLISHED_DAYS = _daily(
    "published_days",
    "The run that is live for each day. Join on `(day, run_id)` for a consistent read across tables.",
    (),
    Column("source_rows", "bigint", "The log's readable rows for the day. Each id in an array is one."),
    Column("rejected_rows", "bigint", "Those that were set aside in `rejected_rows`."),
    Column("labels", "bigint", "Rows in `labels`."),
    Column("published_at", "timestamp", "When the day was published. Every table held it by then."),
    Column("profile", "map<string,double>", "Shares and means of the day, which later days' checks compare with."),
    Column("metrics", "string", "The [metrics] settings that the day was published with, as JSON."),
)

PUBLISHED = (
    LABELS,
    ROUTING_ATTRIBUTION,
    QUERY_NDCG,
    DAILY_NDCG,
    TRAINING_DATA,
    ROOT_CAUSES,
    ROOT_CAUSE_TOTALS,
    DEFECTS,
    PUBLISHED_DAYS,
)
