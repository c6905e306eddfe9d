"""The peak memory of `relcascade train` on many labels. The labels are generated, and the models are trivial.

python -m benchmarks.training_memory --pairs 1200000

Each of two stages trains for a few steps. Between them, the larger one labels all the pairs for distilling.
"""

import argparse
import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from pyspark.sql import Column
from pyspark.sql import functions as F

from benchmarks.processes import RELCASCADE, watch
from relcascade.config.settings import FILE_NAME, load_settings
from relcascade.tables.history import HUMAN_LABELS
from relcascade.warehouse.store import Warehouse, open_warehouse
from tests.kit import WORDS, tiny_model

_PAIRS_FOR_A_QUERY, _WORDS_IN_A_TITLE, _STEPS = 20, 20, 20


def _write_labels(warehouse: Warehouse, pairs: int) -> None:
    """Writes so many labels that about `pairs` are left when the held-out queries are set aside."""

    def words(seed: Column, count: int) -> Column:
        picks = (F.get(F.lit(WORDS), F.pmod(F.hash(seed, F.lit(place)), F.lit(len(WORDS)))) for place in range(count))
        return F.concat_ws(" ", *picks, seed.cast("string"))

    split, now, row = warehouse.settings.labels.split, F.lit(datetime.now(UTC)), F.col("id")
    query = words(F.floor(row / _PAIRS_FOR_A_QUERY), 2)
    values = {"import_id": F.lit("generated"), "purpose": F.lit("train"), "locale": F.lit(""), "row": row}
    values |= {"query": query, "normalized_query": query, "product_id": row, "rating": row % 5, "grade": row % 5}
    values |= {"text": F.create_map(F.lit("title"), words(row, _WORDS_IN_A_TITLE))}
    values |= {"labelled_at": now, "imported_at": now}
    columns = [values.get(name, F.lit(None)).cast(kind).alias(name) for name, kind in HUMAN_LABELS.types.items()]
    rows = warehouse.spark.range(round(pairs / (1 - split.fit - split.certify)))
    warehouse.append(HUMAN_LABELS, rows.select(*columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1_200_000)
    pairs = parser.parse_args().pairs
    stage = f'model = "./base"\ntraining.epochs = {_STEPS * 32 / pairs}\n'
    with tempfile.TemporaryDirectory() as work:
        (path := Path(work, FILE_NAME)).write_text(
            'sources = { results.table = "none", products.table = "none" }\n'
            + "".join(f'[[stages]]\nname = "{name}"\n{stage}' for name in ("student", "teacher"))
        )
        tiny_model(Path(work, "base"), "bert", layers=1, hidden_size=8, intermediate_size=8, num_attention_heads=1)
        with open_warehouse(load_settings(path)) as warehouse:
            _write_labels(warehouse, pairs)
        print(json.dumps(watch([RELCASCADE, "train"], path)))


if __name__ == "__main__":
    main()
