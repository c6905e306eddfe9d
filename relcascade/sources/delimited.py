"""Reading CSV and TSV sources as spreadsheets and databases write them. Every cell is read as text."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from relcascade.errors import UserError
from relcascade.formats.reading import SEPARATORS, best_header
from relcascade.names import fold
from relcascade.sources.columns import MALFORMED, quoted

_STANDARD_CSV = dict.fromkeys(["header", "multiline", "ignoreleadingwhitespace", "ignoretrailingwhitespace"], "true")
# Spark writes a quote inside a cell as \". Standard CSV has that only at the end of a cell, or before another quote.
_BACKSLASH_QUOTE = re.compile(r'\\"[^,;\t|\r\n"]')

Layout = tuple[str, tuple[str, ...]]  # A file's separator and its column names.


def read_csv(
    spark: SparkSession, heads: Mapping[str, str], wanted: Sequence[str], options: Mapping[str, str]
) -> DataFrame:
    """`heads` maps each file to the start of its text. Columns match by name, so their order may differ by file."""
    escape = "\\" if any(map(_BACKSLASH_QUOTE.search, heads.values())) else '"'
    # Spark would assume that all lines end as the first does. With "\n", it trims a carriage return like a space.
    line_end = {"linesep": "\n"} if all("\n" in head for head in heads.values() if head) else {}
    options = {**_STANDARD_CSV, "escape": escape, **(line_end if "multiline" not in options else {}), **options}
    has_no_header = options["header"].lower() == "false" or any(re.fullmatch(r"_c\d+", name) for name in wanted)
    if has_no_header or options.get("inferschema", "").lower() == "true":  # Spark chooses the names or the types.
        options |= {"header": str(not has_no_header), "enforceschema": "false"}
        return spark.read.options(**options).csv(list(heads))
    files_by_layout: dict[Layout, list[str]] = {}
    top_rows, spellings = {""}, dict[str, str]()
    for file, head in heads.items():
        if head.strip():
            (separator, columns), rows = find_header(file, head, wanted, options.get("sep") or options.get("delimiter"))
            columns = tuple(spellings.setdefault(fold(name), name) for name in columns)
            files_by_layout.setdefault((separator, columns), []).append(file)
            top_rows.update("".join(row) for row in rows)
    if not files_by_layout:
        raise UserError(f"{min(heads)} is empty. Load it, or correct the path.")
    frames = []
    for (separator, columns), files in files_by_layout.items():
        schema = T.StructType([T.StructField(name, T.StringType()) for name in (*columns, MALFORMED)])
        frame = spark.read.options(**options).csv(files, schema, separator)
        # Spark can't skip the lines above a header, so we drop them by their text, with empty rows and later headers.
        frame = frame.where(~F.concat_ws("", *map(quoted, columns)).isin(*top_rows))
        frames.append(_mark_malformed(frame, separator, wanted, bool({"encoding", "charset"} & options.keys())))
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def find_header(file: str, head: str, wanted: Sequence[str], separator: str | None) -> tuple[Layout, list[list[str]]]:
    """Returns the file's layout, and its rows down to and including the header."""

    def rows_under(candidate: str) -> Iterator[list[str]]:
        # Spark allows a separator of any length, but Python's reader needs a single character.
        lines = io.StringIO(head.replace(candidate, "\x1f"), newline=None)
        for row in csv.reader(lines, delimiter="\x1f", skipinitialspace=True):
            yield [cell.replace("\x1f", candidate) for cell in row]

    candidates = [separator.replace("\\t", "\t")] if separator else SEPARATORS
    separator, rows = best_header(((each, rows_under(each)) for each in candidates), wanted, file)
    header = list(map(fold, rows[-1]))
    if separator is None or not set(map(fold, wanted)).intersection(header):
        raise UserError(
            f"{file} has no header with any of the columns {', '.join(wanted)}. It starts with "
            f"{head.splitlines()[0][:200]!r}. Name its columns in the source's `columns`. If it is not UTF-8 text, "
            'name its encoding, such as options = { encoding = "UTF-16" }.'
        )
    columns = tuple(cell if cell and fold(cell) not in header[:n] else f"_c{n}" for n, cell in enumerate(rows[-1]))
    return (separator, columns), rows


def _mark_malformed(frame: DataFrame, separator: str, wanted: Sequence[str], knows_encoding: bool) -> DataFrame:
    """Spark marks every row with too many or too few cells. A short row is fine if it has all the `wanted` ones."""
    names = frame.columns[:-1]
    cells, needed = list(map(quoted, names)), [quoted(name) for name in names if fold(name) in map(fold, wanted)]
    cell_count = F.size(F.split(F.regexp_replace(MALFORMED, '"[^"]*"', ""), rf"\Q{separator}\E"))
    is_long = cells[-1].isNotNull() | (cell_count > len(cells))
    is_malformed = F.col(MALFORMED).isNotNull() & (is_long | needed[-1].isNull())
    if not knows_encoding:
        is_malformed |= F.concat_ws("", *needed).contains("\ufffd")
    return frame.withColumn(MALFORMED, F.when(is_malformed, F.concat_ws(separator, *cells)))
