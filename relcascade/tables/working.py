"""Tables that a run writes for its own later steps. Two runs of one day never share a partition."""

from relcascade.tables.table import (
    BEST_POSITION,
    DAY,
    INPUT_KEY,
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
    STAGE,
    TRUNCATED,
    Column,
    Table,
)

_RUN = ("day", "run_id")

RUNS = Table(
    "runs",
    "One row for each run whose extract finished.",
    key=_RUN,
    partitioning=_RUN,
    columns=(
        DAY,
        RUN_ID,
        RELEASE,
        Column("source_rows", "bigint", "The log's readable rows for the day. Each id in an array is one."),
        Column(
            "due_at", "timestamp", "From when the DAG run could have started work. Null for backfills and commands."
        ),
        Column("profile", "map<string,double>", "What extract measured, for later days' checks."),
    ),
)

RESULTS = Table(
    "results",
    "The lists that users saw: one row for each product at each place of each distinct list. "
    "A row without a product and a position stands for the searches that found nothing.",
    key=(*_RUN, "ranker", "locale", "query", "list_id", "position", "product_id"),
    partitioning=_RUN,
    columns=(
        DAY,
        RUN_ID,
        RANKER,
        LOCALE,
        QUERY,
        NORMALIZED_QUERY,
        PRODUCT_ID,
        Column(
            "list_id",
            "bigint",
            "A hash of the list's products in order. Null where the log does not tell searches apart; "
            "several products may then share a position.",
        ),
        Column("position", "int", "The place in the list, from 1."),
        Column("impressions", "double", "Times shown at that place. A source row without a count is one impression."),
        Column("source_rows", "bigint", "Source rows that collapsed into this one."),
        SLICES,
        SLICE_SHARES,
        Column("features", "map<string,double>", "The mean of each feature column."),
        Column("revenue", "double", "What the result earned in all; null if the log names none for it."),
        Column("slice_revenue", "array<double>", "The part of `revenue` for each entry of `slice_shares`."),
    ),
)

PAIRS = Table(
    "pairs",
    "One row for each query and product to label, with its model input.",
    key=(*_RUN, "locale", "query", "product_id"),
    partitioning=_RUN,
    columns=(
        DAY,
        RUN_ID,
        LOCALE,
        QUERY,
        NORMALIZED_QUERY,
        PRODUCT_ID,
        PRODUCT_TEXT,
        INPUT_KEY,
        BEST_POSITION,
        Column("impressions", "double", "Times shown, by all rankers."),
    ),
)

REJECTED_ROWS = Table(
    "rejected_rows",
    "The source rows that were set aside without a label. Those that [budget] skips are only counted, "
    "in one row for each reason, ranker and locale.",
    key=(),
    partitioning=(*_RUN, "step"),
    columns=(
        DAY,
        RUN_ID,
        Column("step", "string", "`extract`, or `publish` for the reason `unscorable`."),
        Column(
            "reason",
            "string",
            "`blank_query`, `query_too_long`, `bad_position`, `bad_impressions`, `blank_product_id`, "
            "`product_not_found`, `blank_title`; `not_sampled`, `below_top_k` or `over_budget` under [budget]; "
            "or `unscorable` if no stage gave finite probabilities.",
        ),
        RANKER,
        LOCALE,
        Column("query", "string", "The query as logged."),
        PRODUCT_ID,
        Column("position", "string", "The position as logged."),
        Column("source_rows", "bigint", "How many source rows this row stands for. Null, in older runs, means one."),
    ),
)

DEFERRED_PAIRS = Table(
    "deferred_pairs",
    "One row for each input that waits for a stage after the first.",
    key=(*_RUN, "stage", "input_key"),
    partitioning=(*_RUN, "stage"),
    columns=(
        DAY,
        RUN_ID,
        STAGE,
        INPUT_KEY,
        NORMALIZED_QUERY,
        PRODUCT_TEXT,
        Column("history", "array<float>", "The earlier stages' raw probabilities, end to end."),
    ),
)

DECISIONS = Table(
    "decisions",
    "One row for each input at each stage that it reached.",
    key=(*_RUN, "stage", "input_key"),
    partitioning=(*_RUN, "stage"),
    columns=(
        DAY,
        RUN_ID,
        STAGE,
        INPUT_KEY,
        Column("probabilities", "array<float>", "The raw probabilities used; null if the model gave none."),
        Column("outcome", "string", "`accepted`, `deferred`, `voted`, `capped` or `unscorable`."),
        Column("signal", "float", "What the rule compared with its threshold: predicted gain, or confidence."),
        Column("grade", "int", "The answer so far; final unless deferred."),
        Column("confidence", "float", "The calibrated chance that the grade is right."),
        Column("calibrated", "array<float>", "The calibrated chance of each grade."),
        TRUNCATED,
        Column("cached", "boolean", "Whether another run had scored the input."),
        Column("seconds", "double", "Model time that this run spent on the input."),
    ),
)

WORKING = (RUNS, RESULTS, PAIRS, REJECTED_ROWS, DEFERRED_PAIRS, DECISIONS)
