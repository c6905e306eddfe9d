"""History tables, which outlive any one run."""

from relcascade.tables.table import (
    DAY,
    INPUT_KEY,
    LOCALE,
    NORMALIZED_QUERY,
    PRODUCT_ID,
    PRODUCT_TEXT,
    RANKER,
    RELEASE,
    RUN_ID,
    TRUNCATED,
    Column,
    Table,
)

HUMAN_LABELS = Table(
    "human_labels",
    "One row for each imported rating.",
    key=(),
    partitioning=("import_id",),
    columns=(
        Column("import_id", "string", "Hash of the file's ratings, so a second import adds nothing."),
        Column("file", "string", "The file's name."),
        Column("row", "int", "The rating's row in its file."),
        LOCALE,
        Column("query", "string", "The query as written."),
        NORMALIZED_QUERY,
        PRODUCT_ID,
        Column("text", "map<string,string>", "The template's product fields as the rater saw them, and slices."),
        Column("rating", "string", "The rating as written. Training grades it on the current scale."),
        Column("grade", "int", "The rating's grade on the scale at import."),
        Column("rater", "string", "Who rated, if the file says."),
        Column("labelled_at", "timestamp", "When, if the file says; otherwise the time of import."),
        Column("purpose", "string", "`train` (which fits and certifies too), `audit` or `override`."),
        Column("audit_from", "date", "For an audit, the first of the days from whose queries it was drawn."),
        Column("audit_to", "date", "The last of those days."),
        Column("inclusion_probability", "double", "The query's chance to be drawn, if relcascade drew the audit."),
        Column("imported_at", "timestamp", "A later import replaces a rater's earlier ratings of the same pair."),
    ),
)

LLM_LABELS = Table(
    "llm_labels",
    "One row for each answer of a prompted LLM. These are model labels, and they never enter `human_labels`.",
    key=(),
    partitioning=("prompt_version",),
    columns=(
        Column("model", "string", "The LLM's name."),
        Column("prompt_version", "string", "Hash of the model's name, the scale, the guidelines and the template."),
        INPUT_KEY,
        LOCALE,
        NORMALIZED_QUERY,
        Column("product_id", "string", "The product; null for a pair that `evaluate` asked about."),
        PRODUCT_TEXT,
        Column("request", "string", "The request's other fields, such as `max_tokens`, as JSON."),
        Column("answer", "string", "The start of the answer as written, or of the server's refusal."),
        Column("grade", "int", "The grade, where 0 is the worst; null if the pair was set aside."),
        Column("probabilities", "array<float>", "Of each grade. Without log probabilities, the grade given has 1."),
        Column("reason", "string", "Why the pair was set aside: `not_a_grade` or `refused`."),
        Column("tokens", "int", "The tokens of the prompt and the answer; an estimate if the server gave no count."),
        Column("answered_at", "timestamp", "When."),
    ),
)

STAGE_SCORES = Table(
    "stage_scores",
    "Raw probabilities by model version and input: the cache, and the point from which a retry resumes. "
    "A key may have several rows, from concurrent runs or from renewals; the earliest row counts.",
    key=(),
    partitioning=("model_version", "months(scored_at)"),
    columns=(
        Column("model_version", "string", "Hash of weights, tokenizer, template, length limit and precision."),
        INPUT_KEY,
        Column("probabilities", "array<float>", "The model's probability of each grade. Always finite."),
        TRUNCATED,
        Column("seconds", "double", "The row's share of its batch's model time."),
        Column("run_id", "string", "The run that wrote the row, followed by `-renewal` if it copied an older one."),
        Column("scored_at", "timestamp", "When the row's chunk was scored, or when the score was renewed."),
    ),
)

QUALITY_CHECKS = Table(
    "quality_checks",
    "One row for each check of each run, failed runs included.",
    key=("day", "run_id", "step", "check"),
    partitioning=("day", "run_id", "step"),
    columns=(
        DAY,
        RUN_ID,
        RELEASE,
        Column("step", "string", "The step that ran the check."),
        Column("check", "string", "The check's name."),
        Column("value", "double", "What was measured."),
        Column("bound", "double", "The limit that the value was held to."),
        Column("passed", "boolean", "Whether the value kept to the bound."),
        Column("blocking", "boolean", "Whether a failure stops the run, or only warns."),
        Column("accepted", "string", "Where a user has accepted the failure, their reason."),
        Column("advice", "string", "What a failure means, and what to do."),
        Column("sample", "array<string>", "For a failure, a few of the rows behind it, as JSON."),
    ),
)

ACCEPTANCES = Table(
    "acceptances",
    "One row for each failed check that a user has accepted as a real change.",
    key=(),
    partitioning=(),
    columns=(
        DAY,
        Column("check", "string", "The check's name."),
        Column("value", "double", "The value that was accepted. One within a tenth of it passes too."),
        Column("reason", "string", "Why."),
        Column("accepted_by", "string", "The user's login."),
        Column("accepted_at", "timestamp", "When."),
    ),
)

RELEASES = Table(
    "releases",
    "One row for each build, promotion or rollback of a release.",
    key=(),
    partitioning=(),
    columns=(
        Column("release", "string", "The release's name."),
        Column("event", "string", "`build`, `promote` or `rollback`."),
        Column("happened_at", "timestamp", "When."),
        Column("accuracy", "double", "The cascade's accuracy on held-out queries; null if only an LLM labelled them."),
        Column("largest_accuracy", "double", "The largest stage's accuracy alone, on the same queries."),
        Column("relative_cost", "double", "The cascade's compute over that of the largest stage alone."),
    ),
)

RELEASE_STEPS = Table(
    "release_steps",
    "How far a promotion moved each figure of `daily_ndcg`, measured by grading the same lists with both releases.",
    key=("previous_release", "release", "ranker", "k", "metric"),
    partitioning=("previous_release", "release"),
    columns=(
        Column("previous_release", "string", "The release that had labelled the latest published day."),
        Column("release", "string", "The release that was promoted."),
        RANKER,
        Column("k", "int", "The cut-off."),
        Column("metric", "string", "A column of `daily_ndcg`, such as `ndcg`."),
        Column("before", "double", "The metric's mean over the days, on the published labels."),
        Column("after", "double", "The same on the new release's labels. Add `after - before` to restate a day."),
        Column("margin", "double", "Half the width of a 95% interval for that step. Null under two queries."),
        Column("queries", "bigint", "The distinct queries that were graded again."),
        Column("first_day", "date", "The first of the days whose lists were graded again."),
        Column("last_day", "date", "The last of them."),
    ),
)

HISTORY = (HUMAN_LABELS, LLM_LABELS, STAGE_SCORES, QUALITY_CHECKS, ACCEPTANCES, RELEASES, RELEASE_STEPS)
