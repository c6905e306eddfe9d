"""Reading a source that is a file, a folder or a glob: detecting its format, and choosing one day's partitions."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from relcascade.config.data import Source
from relcascade.errors import UserError
from relcascade.sources.columns import MALFORMED, find, quoted
from relcascade.sources.delimited import read_csv
from relcascade.sources.times import Days, timestamp
from relcascade.sources.trec_run import read_trec_run

_EXTENSIONS = {
    "parquet": (".parquet", ".pq"),
    "orc": (".orc",),
    "csv": (".csv", ".tsv", ".txt"),
    "json": (".json", ".jsonl", ".ndjson"),
    "trec": (".run", ".trec"),
}
_COMPRESSION = re.compile(r"\.(gz|bz2|zst|zstd|deflate|snappy|lz4)$")
_GLOB = r"[\[\]{}*?\\]"
_HEAD_BYTES = 2**16
_ONE_JSON_ARRAY = re.compile(r"(?s)\s*\[(?!.*\]\s*\n\s*\[)")  # It does not match a file with an array on each line.
_SPARK_CONF = {
    # Type inference would read the folders ranker=1.1 and ranker=1.10 as the same number.
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",
    # Without this, Spark refuses encodings such as windows-1252.
    "spark.sql.legacy.javaCharsets": "true",
}


def format_of(path: str) -> str | None:
    extension = PurePosixPath(_COMPRESSION.sub("", path.lower())).suffix
    if extension in (".xlsx", ".xls", ".zip"):
        raise UserError(f"Spark can't read a {extension} file such as {path}. Save its rows as CSV or Parquet.")
    return next((name for name, extensions in _EXTENSIONS.items() if extension in extensions), None)


class Files:
    """The files at a source's `path`. `wanted` are the names of the columns that the settings read from them."""

    def __init__(self, spark: SparkSession, source: Source, wanted: Sequence[str]) -> None:
        self._spark, self._source, self._wanted, self._path = spark, source, wanted, str(source.path)
        self._options = {key.lower(): str(value) for key, value in source.options.items()}
        self.format = (source.format or format_of(self._path) or "").lower()
        self.paths: list[str] = []
        self.are_dated = False  # True once `read` has found the day of every file that it opens in its folder's name.
        self._root = self._options.get("basepath") or re.sub(f"/[^/]*{_GLOB}.*", "", self._path).rstrip("/")
        if self.format in ("", "parquet", "orc", "csv", "json"):
            for key, value in _SPARK_CONF.items():
                spark.conf.set(key, value)
            self._refuse_delta_table()
            self.paths = self._list()
            self.format = self.format or self._common_format()
        if self.paths and all(re.match("/[^/]+=[^/]*/", self._below_root(path)) for path in self.paths):
            self._options["basepath"] = self._root

    def _refuse_delta_table(self) -> None:
        """Its folder keeps the files of earlier versions too, so reading it as Parquet would bring old rows back."""
        jvm: Any = self._spark._jvm
        folder = re.sub("(/[^/]+=[^/]*)+$", "", self._root)
        log = jvm.org.apache.hadoop.fs.Path(f"{folder}/_delta_log")
        if not format_of(folder) and log.getFileSystem(self._hadoop_conf()).exists(log):
            raise UserError(f'{folder} is a Delta table. Make that the source\'s path, and set format = "delta".')

    def _hadoop_conf(self) -> Any:
        return self._spark._jsparkSession.sessionState().newHadoopConf()

    def _list(self) -> list[str]:
        listing = self._spark.read.format("binaryFile").options(**self._options).load(self._path)
        if not (uris := listing.inputFiles()):
            raise UserError(f"There are no files in {self._path}. For files in its subfolders, end the path with /*/*.")
        return sorted(map(unquote, uris))

    def _common_format(self) -> str:
        examples = {format_of(path) or "": path for path in self.paths}
        if len(formats := sorted(filter(None, examples))) > 1:
            raise UserError(
                f"{self._path} holds files of several formats: {examples[formats[0]]} and {examples[formats[1]]}. "
                "End the path with a pattern that picks one, such as /*.csv."
            )
        return formats[0] if formats else "parquet"  # Hive writes Parquet files without an extension.

    def _below_root(self, path: str) -> str:
        return path.partition(self._root.split("://")[-1])[2]

    def partitions(self, column: str) -> dict[str, list[str]]:
        """Maps the value of each `column=value` folder to its files. It is empty if any file is outside them."""
        folder, files = re.compile(f"(?i)/{re.escape(column)}=([^/]*)/"), dict[str, list[str]]()
        for path in self.paths:
            if "basepath" not in self._options or not (match := folder.search(self._below_root(path))):
                return {}
            files.setdefault(unquote(match[1]), []).append(path)
        return files

    def _of_days(self, column: str, days: Days) -> list[str]:
        """Picks the partitions that may hold the days, so other days' schemas don't matter. Empty if there are none."""
        if not (partitions := self.partitions(column)):
            return []
        values = self._spark.range(1, numPartitions=1).select(F.explode(F.split(F.lit("\n".join(partitions)), "\n")))
        day = timestamp(F.col("col"), T.StringType(), self._source.day_format).cast("date")
        chosen = values.withColumn("day", day).where(F.coalesce(F.col("day").between(*days), F.lit(True))).collect()
        self.are_dated = all(row["day"] for row in chosen)
        # A day without files still needs a schema, so it takes that of the last file.
        return [path for value, _ in chosen for path in partitions[value]] or self.paths[-1:]

    def read(self, day_column: str | None, days: Days | None) -> DataFrame:
        if self.format == "trec":
            return read_trec_run(self._spark, self._source)
        of_days = self._of_days(day_column, days) if day_column and days else []
        paths, location = of_days or self.paths, list(map(_escaped, of_days)) or self._path
        if self.format == "csv":
            return read_csv(self._spark, self._heads(paths), self._wanted, self._options)
        reader = self._spark.read.format(self.format)
        if self.format == "json":
            reader = reader.option("multiline", self._are_json_arrays(paths))
            return _with_malformed_lines(reader.options(**self._options).load(location), self._path)
        frame = reader.options(**self._options).load(location)
        if len(paths) > 1 and not all(find(name, frame.schema) for name in self._wanted):
            # Spark took the schema of one file. Merging all schemas is slow, so we do it only for a missing column.
            return reader.option("mergeschema", True).load(location)
        return frame

    def _are_json_arrays(self, paths: list[str]) -> bool:
        """Spark needs `multiline` for a file that is one array, but then reads only the first value of any file."""
        if not any(map(_ONE_JSON_ARRAY.match, self._heads(paths[:1]).values())):
            return False
        for path, head in self._heads(paths).items():
            if head.strip() and not _ONE_JSON_ARRAY.match(head):
                raise UserError(f"{paths[0]} is one JSON array, and {path} is not. Write them all as JSON Lines.")
        return True

    def _heads(self, paths: list[str]) -> dict[str, str]:
        """Reads the start of each file through Hadoop, which supports every store and compression that Spark does."""
        jvm: Any = self._spark._jvm
        conf = self._hadoop_conf()
        open_file = jvm.org.apache.spark.sql.execution.datasources.CodecStreams.createInputStream
        hadoop_path, decode = jvm.org.apache.hadoop.fs.Path, jvm.java.lang.String
        encoding = self._options.get("encoding") or self._options.get("charset") or "UTF-8"
        heads = {}
        for path in paths:
            with closing(open_file(conf, hadoop_path(path))) as stream:
                heads[_escaped(path)] = str(decode(stream.readNBytes(_HEAD_BYTES), encoding)).removeprefix("\ufeff")
        return heads


def _escaped(path: str) -> str:
    """Spark treats every path as a glob, so a name such as `a [1].csv` needs escaping."""
    return re.sub(_GLOB, r"\\\g<0>", path)


def _with_malformed_lines(frame: DataFrame, path: str) -> DataFrame:
    """Spark refuses a query that reads only the MALFORMED column of JSON, so we make it depend on another column."""
    if not (others := [name for name in frame.columns if name != MALFORMED]):
        raise UserError(f"{path} is empty, or none of its lines is a JSON object. Put one on each line, in UTF-8.")
    if MALFORMED not in frame.columns:
        return frame
    line = F.col(MALFORMED)
    return frame.withColumn(MALFORMED, F.when(line.isNotNull(), F.coalesce(line, quoted(others[0]).cast("string"))))
