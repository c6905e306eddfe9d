"""Makes the tables a project's own again after a copy or a move, by rewriting the absolute paths inside them.

A table is a tree of files: the metadata file names each snapshot's manifest list, which names manifests, which name
data files and position delete files, and those name data files again. A file that holds paths is written anew under
another name. No file of the table is changed or removed, so the table is as it was until the catalog is repointed.

Iceberg's `rewrite_table_path` can't do this: it reads the table at its old path, which a move has removed.
"""

import json
import logging
import re
import uuid
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.folders import Folder
from relcascade.warehouse.catalog import SHARED_CATALOG_ADVICE, MisplacedTable, local_path, misplaced_tables, repoint
from relcascade.warehouse.session import attach_catalog

# From the Iceberg specification.
_STATUS_DELETED = 2
_CONTENT_POSITION_DELETES = 1
_FILE_PATH_FIELD_ID = 2147483546

log = logging.getLogger(__name__)


class Relocation:
    """Rewrites one table. `fetched` counts the files that had to be copied from the old folder."""

    def __init__(self, spark: SparkSession, table: MisplacedTable) -> None:
        self._jvm: Any = spark._jvm
        self._table = table
        self._folder = Folder(local_path(table.location))
        self._old_folder = local_path(table.old_location)
        self._present = set(self._folder.files())
        self._written: dict[str, int] = {}  # The size of each file written so far, by its new name.
        self.fetched = 0

    def write(self) -> str:
        """Returns the location of the new metadata file."""
        return self._rewritten(self._table.metadata_file, self._metadata)[0]

    def _metadata(self, content: bytes) -> bytes:
        # Iceberg deletes the earlier metadata files that this log lists. The snapshots' history is not in it.
        metadata = json.loads(content) | {"location": self._table.location, "metadata-log": []}
        for snapshot in metadata.get("snapshots", ()):
            snapshot["manifest-list"] = self._rewritten(snapshot["manifest-list"], self._manifest_list)[0]
        for file in (*metadata.get("statistics", ()), *metadata.get("partition-statistics", ())):
            self._require(file["statistics-path"])
            file["statistics-path"] = self._new_location(file["statistics-path"])
        return json.dumps(metadata).encode()

    def _manifest_list(self, content: bytes) -> bytes:
        def edit(manifest: Any) -> None:
            location, size = self._rewritten(str(manifest.get("manifest_path")), self._manifest)
            manifest.put("manifest_path", location)
            manifest.put("manifest_length", size)

        return _edit_avro(self._jvm, content, edit)

    def _manifest(self, content: bytes) -> bytes:
        def edit(entry: Any) -> None:
            file = entry.get("data_file")
            path = str(file.get("file_path"))
            if entry.get("status") == _STATUS_DELETED:  # The entry records a removal, and its file may be long gone.
                file.put("file_path", self._new_location(path))
            elif file.get("content") == _CONTENT_POSITION_DELETES:
                self._edit_delete_entry(file, path)
            else:
                self._require(path)
                file.put("file_path", self._new_location(path))

        return _edit_avro(self._jvm, content, edit)

    def _edit_delete_entry(self, file: Any, path: str) -> None:
        location, size = self._rewritten(path, self._position_deletes)
        file.put("file_path", location)
        file.put("file_size_in_bytes", size)
        file.put("split_offsets", None)
        # Readers match a delete file to its data files by these fields.
        if file.hasField("referenced_data_file") and (referenced := file.get("referenced_data_file")) is not None:
            file.put("referenced_data_file", self._new_location(str(referenced)))
        for bound in (*(file.get("lower_bounds") or ()), *(file.get("upper_bounds") or ())):
            if bound.get("key") == _FILE_PATH_FIELD_ID:
                old = self._jvm.java.nio.charset.StandardCharsets.UTF_8.decode(bound.get("value")).toString()
                bound.put("value", self._jvm.java.nio.ByteBuffer.wrap(self._new_location(old).encode()))

    def _position_deletes(self, content: bytes) -> bytes:
        deletes, out = pq.ParquetFile(pa.BufferReader(content)).read(), pa.BufferOutputStream()
        paths = deletes["file_path"].combine_chunks().dictionary_encode()
        moved = pa.array(map(self._new_location, paths.dictionary.to_pylist()), pa.string()).take(paths.indices)
        pq.write_table(deletes.set_column(0, deletes.field(0), moved), out, store_schema=False)
        return out.getvalue().to_pybytes()

    def _rewritten(self, path: str, rewrite: Callable[[bytes], bytes]) -> tuple[str, int]:
        """Returns the new file's location and size. Its name is the same on every try, so a retry leaves no stray
        files."""
        old = PurePosixPath(self._name(path))
        version = re.match(r"\d+-(?=.*json$)", old.name)  # Iceberg numbers its metadata files.
        unique = uuid.uuid5(uuid.NAMESPACE_URL, f"{path} {self._table.location}")
        name = str(old.with_name(f"{version[0] if version else ''}{unique}{''.join(old.suffixes)}"))
        if name not in self._written:
            self._require(path)
            content = rewrite(self._folder.read(str(old)))
            self._folder.write(name, content)
            self._written[name] = len(content)
        return f"{self._table.location}/{name}", self._written[name]

    def _require(self, path: str) -> None:
        """A copy that ran under an earlier version wrote its files into the original. They are fetched from there."""
        name = self._name(path)
        if name in self._present:
            return
        source = Folder(self._old_folder)
        if not source.has(name):
            raise UserError(
                f"The table {self._table.name} needs the file {name}, which is neither in {self._folder} nor in "
                f"{source}. Restore the file to one of them, or copy the project again. Then repeat this command."
            )
        self._folder.write(name, source.read(name))
        self._present.add(name)
        self.fetched += 1

    def _new_location(self, path: str) -> str:
        return f"{self._table.location}/{self._name(path)}"

    def _name(self, path: str) -> str:
        """The file's path inside the table's folder."""
        if not local_path(path).startswith(f"{self._old_folder}/"):
            raise UserError(
                f"Another program added {path} to the table {self._table.name} from outside the table's folder, so "
                "the table can't be relocated. Use the project in its old folder."
            )
        return local_path(path).removeprefix(f"{self._old_folder}/")


def _edit_avro(jvm: Any, content: bytes, edit: Callable[[Any], None]) -> bytes:
    """Edits the records with Spark's own Avro library, keeping the schema and the header that Iceberg reads."""
    avro, out = jvm.org.apache.avro, jvm.java.io.ByteArrayOutputStream()
    reader = avro.file.DataFileStream(jvm.java.io.ByteArrayInputStream(content), avro.generic.GenericDatumReader())
    writer = avro.file.DataFileWriter(avro.generic.GenericDatumWriter())
    writer.setCodec(avro.file.CodecFactory.fromString("deflate"))
    for key in reader.getMetaKeys():
        if not key.startswith("avro."):
            writer.setMeta(key, reader.getMetaString(key))
    writer.create(reader.getSchema(), out)
    while reader.hasNext():
        edit(record := reader.next())
        writer.append(record)
    writer.close()
    return bytes(out.toByteArray())


def relocate(spark: SparkSession, settings: Settings, own_catalog: bool = False) -> int:
    """Returns how many tables it relocated. Each takes one commit, so a second call finishes an interrupted one.

    A PostgreSQL catalog is changed only with `own_catalog`, the user's word that no other project uses it.
    """
    attach_catalog(spark, settings)
    tables = misplaced_tables(spark, settings.storage)
    if tables and settings.storage.catalog_uri and not own_catalog:
        raise UserError(SHARED_CATALOG_ADVICE)
    for table in tables:
        relocation = Relocation(spark, table)
        repoint(spark, settings.storage, table, relocation.write())
        fetched = f", with {relocation.fetched:,} files that only the old folder had" if relocation.fetched else ""
        log.info("Relocated %s%s", table.name, fetched)
    return len(tables)
