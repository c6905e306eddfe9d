"""Reading a TREC run file as a search log."""

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from relcascade.config.data import Source
from relcascade.errors import UserError
from relcascade.formats.trec import OUR_ESCAPES, TOPIC_LINE, topic_texts
from relcascade.sources.columns import MALFORMED


def read_trec_run(spark: SparkSession, source: Source) -> DataFrame:
    """Like trec_eval, this ignores the ranks, and orders each list by score and then by descending id.

    A line whose topic is unknown gets a null query. A line without six fields or a numeric score is malformed.
    """
    if "day" not in source.options:
        raise UserError('A TREC run has no day. Give it one: options = { day = "2026-12-01" }.')
    line = F.regexp_replace("value", r"^[\s\uFEFF]+|\s+$", "")
    entry = F.regexp_extract(line, TOPIC_LINE, 1).alias("topic"), F.regexp_extract(line, TOPIC_LINE, 2).alias("query")
    topics = spark.read.text(f"{source.path}.topics").select(*entry).where("topic != ''").distinct()
    repeats = topics.withColumn("texts", F.count("*").over(Window.partitionBy("topic"))).where("texts > 1")
    topic_texts(repeats.select("topic", "query").orderBy("topic", "query").take(2), f"{source.path}.topics")
    lines = spark.read.text(str(source.path)).where(line != "").select(F.split(line, r"\s+").alias("fields"))
    topic, _, product_id, _, score, ranker = (F.get("fields", number) for number in range(6))
    score = F.when(F.size("fields") == 6, score.try_cast("double"))
    position = F.row_number().over(Window.partitionBy(ranker, topic).orderBy(score.desc(), product_id.desc()))
    run = lines.select(
        F.lit(str(source.options["day"])).alias("day"),
        _decoded(ranker).alias("ranker"),
        topic.alias("topic"),
        _decoded(product_id).alias("product_id"),
        F.when(score.isNotNull(), position).alias("position"),
        score.alias("score"),
        F.when(score.isNull(), F.array_join("fields", " ")).alias(MALFORMED),
    )
    return run.join(topics, "topic", "left")


def _decoded(word: Column) -> Column:
    is_ours = word.contains("%") & ~F.regexp_replace(word, OUR_ESCAPES, "").contains("%")
    # url_decode would turn a plus sign into a space.
    return F.when(is_ours, F.url_decode(F.replace(word, F.lit("+"), F.lit("%2B")))).otherwise(word)
