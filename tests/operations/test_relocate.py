"""A project that was copied or moved touches no file of another, and `relocate` gives it its tables whole."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from relcascade.errors import UserError
from relcascade.folders import Folder
from relcascade.operations.maintain import _expire_and_compact
from relcascade.operations.relocate import relocate
from relcascade.tables.table import Column, Table
from relcascade.warehouse.catalog import local_path
from tests.kit import make_settings

COLUMNS = (Column("shelf", "string", "A partition whose folder name needs escapes."), Column("id", "int", "A key."))
ITEMS, EMPTY = (Table(name, "For tests.", ("id",), ("shelf",), COLUMNS) for name in ("items", "empty"))
ODD = 'my shop\'s "caf\u00e9" 100%'


def add(warehouse, *ids):
    warehouse.append(ITEMS, warehouse.rows(ITEMS, [{"shelf": "a/b: \u00e9", "id": each} for each in ids]).coalesce(1))


def delete(warehouse, each):
    warehouse.delete(ITEMS, "id", warehouse.rows(ITEMS, [{"id": each}]))


def history(warehouse):
    """The ids in each snapshot, oldest first."""
    snapshots = warehouse.metadata(ITEMS, "history").collect()
    versions = (warehouse.spark.read.option("versionAsOf", row["snapshot_id"]) for row in snapshots)
    return [sorted(row["id"] for row in version.table(warehouse.open(ITEMS)).collect()) for version in versions]


def maintain(warehouse):
    _expire_and_compact(warehouse, ITEMS, datetime.now(UTC) + timedelta(seconds=1))


def table_files(project):
    folder = Folder(project / "warehouse" / "relcascade")
    return {name: folder.digest(name) for name in folder.files()}


@pytest.fixture
def original(tmp_path, new_warehouse):
    warehouse = new_warehouse(make_settings(tmp_path / ODD))
    warehouse.open(EMPTY)
    add(warehouse, 1, 2, 3)
    delete(warehouse, 2)
    return warehouse


def test_a_copy_is_refused_until_it_is_relocated_and_then_leaves_the_original_alone(
    spark, original, new_warehouse, tmp_path, monkeypatch
):
    before = table_files(tmp_path / ODD)
    settings = make_settings(shutil.copytree(tmp_path / ODD, tmp_path / f"{ODD} copy"))
    with pytest.raises(UserError, match=r"copied or moved.*`relcascade relocate`"):
        new_warehouse(settings)

    def write_until_the_second_table_is_half_done(self, name, content):
        if str(self).endswith("items") and name.endswith(".json"):
            raise KeyboardInterrupt
        write(self, name, content)

    write = Folder.write
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Folder, "write", write_until_the_second_table_is_half_done)
        relocate(spark.newSession(), settings)
    with pytest.raises(UserError, match="copied or moved"):
        new_warehouse(settings)
    assert [relocate(spark.newSession(), settings) for _ in range(2)] == [1, 0]

    copy = new_warehouse(settings)
    delete(copy, 3)
    assert history(copy) == [[1, 2, 3], [1, 3], [1]]
    maintain(copy)
    maintain(copy)
    assert history(copy)[-1] == [1]
    assert copy.read(EMPTY).isEmpty()
    assert table_files(tmp_path / ODD) == before


def test_a_moved_table_is_whole_for_other_readers_too(spark, new_warehouse, tmp_path):
    old = new_warehouse(make_settings(tmp_path / "old"))
    add(old, 1, 2, 3, 4)
    delete(old, 2)
    delete(old, 3)  # This replaces the first delete file, which expiry then removes.
    old.call("expire_snapshots", ITEMS, "older_than => timestamp_millis(4000000000000)")
    add(old, 5)
    settings = make_settings((tmp_path / "old").rename(tmp_path / "a longer name"))
    assert relocate(spark.newSession(), settings) == 1
    moved = new_warehouse(settings)
    assert history(moved) == [[1, 4], [1, 4, 5]]
    files = moved.metadata(ITEMS, "all_files").select("file_path", "file_size_in_bytes")
    for path, size in files.union(moved.metadata(ITEMS, "all_manifests").select("path", "length")).collect():
        assert Path(local_path(path)).stat().st_size == size
    catalog = SqlCatalog("relcascade", uri=f"sqlite:///{settings.storage.warehouse}/catalog.db")
    assert sum(len(task.delete_files) for task in catalog.load_table("relcascade.items").scan().plan_files()) == 1
    assert not (tmp_path / "old").exists()


def test_a_copy_that_wrote_into_the_original_fetches_its_files(spark, original, new_warehouse, tmp_path, monkeypatch):
    settings = make_settings(shutil.copytree(tmp_path / ODD, tmp_path / "copy"))
    with monkeypatch.context() as patch:
        patch.setattr("relcascade.warehouse.store.require_own_tables", lambda *_: None)  # As earlier versions ran.
        add(new_warehouse(settings), 4)
    before = table_files(tmp_path / ODD)
    (stray,) = [name for name in set(before) - set(table_files(tmp_path / "copy")) if name.endswith(".parquet")]
    (file := tmp_path / ODD / "warehouse" / "relcascade" / stray).rename(tmp_path / "backup")
    with pytest.raises(UserError, match=f"needs the file .*{file.name}"):
        relocate(spark.newSession(), settings)
    (tmp_path / "backup").rename(file)
    assert relocate(spark.newSession(), settings) == 1
    assert table_files(tmp_path / ODD) == before
    shutil.rmtree(tmp_path / ODD)
    assert history(new_warehouse(settings)) == [[1, 2, 3], [1, 3], [1, 3, 4]]


def test_another_path_to_the_same_folder_is_no_move(new_warehouse, tmp_path):
    (tmp_path / ODD).mkdir()
    (tmp_path / "link").symlink_to(tmp_path / ODD)
    for number, folder in enumerate([tmp_path / "link", tmp_path / ODD, tmp_path / "link" / ".." / ODD]):
        add(warehouse := new_warehouse(make_settings(folder)), number)
    assert warehouse.read(ITEMS).count() == 3
