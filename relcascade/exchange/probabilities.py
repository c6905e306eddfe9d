"""A Parquet file of human grades and stored probabilities, for an evaluation without a project."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relcascade.cascade.sample import Sample
from relcascade.errors import UserError
from relcascade.models.text import normalize_query
from relcascade.names import fold

MAX_ROWS = 1_000_000
MAX_STAGES = 12
_LAYOUT = "It needs `query`, `grade`, and a list of probabilities in each of `stage_1`, `stage_2` and so on."
_ROUNDING = 0.02


def read_probabilities(path: Path, costs: Sequence[float]) -> tuple[Sample, list[str], pd.DataFrame]:
    """The sample, its stages' names, and the file's rows with normalized queries."""
    frame = _read(path)
    numbered = {int(match[1]): name for name in frame if (match := re.fullmatch(r"stage(\d+)", fold(name)))}
    stages = [numbered[number] for number in sorted(numbered)]
    frame = frame.rename(columns={name: fold(name) for name in frame if fold(name) in ("query", "grade")})
    if not (stages and {"query", "grade"} <= set(frame)) or frame.columns.has_duplicates:
        raise UserError(f"{path} has the columns {', '.join(frame)}. {_LAYOUT}")
    if len(costs) != len(stages) or len(stages) > MAX_STAGES:
        raise UserError(
            f"{path} has {len(stages)} stages and --costs has {len(costs)}. Give one cost for each, up to {MAX_STAGES}."
        )
    frame = frame.dropna(how="all")
    if frame.empty:
        raise UserError(f"{path} has no rows.")

    def refuse(bad: np.ndarray, fault: str) -> None:
        if bad.any():
            raise UserError(
                f"{path}: {fault} in {bad.sum():,} row(s), first in row {frame.index[bad.argmax()] + 1}. "
                "Mend or remove them."
            )

    lengths = {name: frame[name].map(lambda cell: len(cell) if isinstance(cell, np.ndarray) else 0) for name in stages}
    size = max(int(lengths[stages[0]].mode()[0]), 2)
    matrices = []
    for name in stages:
        refuse(lengths[name].to_numpy() != size, f"'{name}' is not a list of {size} probabilities")
        matrix = pd.to_numeric(np.concatenate(frame[name].tolist()), errors="coerce").reshape(-1, size).astype(float)
        refuse(~np.isfinite(matrix).all(axis=1), f"'{name}' holds NaN or infinity")
        unlike = (matrix < 0).any(axis=1) | (abs(matrix.sum(axis=1) - 1) > _ROUNDING)
        refuse(unlike, f"'{name}' holds no probabilities that sum to 1 (logits need a softmax)")
        matrices.append(matrix / matrix.sum(axis=1, keepdims=True))
    grades = pd.to_numeric(frame["grade"], errors="coerce")
    refuse(~grades.isin(range(size)).to_numpy(), f"'grade' is not a whole number from 0 to {size - 1}")
    frame["query"] = normalize_query(pa.array(frame["query"].astype("string"), pa.string())).to_pylist()
    refuse((frame["query"] == "").to_numpy(), "'query' is blank")
    queries = pd.factorize(frame["query"], sort=True)[0]
    return Sample(np.stack(matrices, axis=1), grades.to_numpy(int), queries, np.array(costs) / costs[-1]), stages, frame


def _read(path: Path) -> pd.DataFrame:
    try:
        if (rows := pq.read_metadata(path).num_rows) > MAX_ROWS:
            raise UserError(f"{path} has {rows:,} rows, and the limit is {MAX_ROWS:,}. Take a sample of its queries.")
        return pq.read_table(path).to_pandas(ignore_metadata=True)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} can't be read as a Parquet file: {error}") from error
