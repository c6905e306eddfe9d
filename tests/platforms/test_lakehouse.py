"""Delta, Hive and s3:// sources, and an Iceberg REST catalog. SeaweedFS is both the S3 store and the catalog."""

import re
import secrets
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pyarrow import fs

from relcascade.daily.pipeline import run_day
from relcascade.daily.publish import publish
from relcascade.errors import UserError
from relcascade.operations.maintain import maintain
from relcascade.release import Releases
from relcascade.sources.products import read_products
from relcascade.sources.results import readable, scan_log
from relcascade.tables.published import DAILY_NDCG, LABELS
from relcascade.warehouse.store import open_warehouse
from tests.cluster.conftest import listens, program, store_options, until
from tests.inbox import free_port
from tests.kit import TINY_DATA
from tests.platforms.conftest import DAY, in_new_process, new_project, running, sample_tables

pytestmark = pytest.mark.long

ON_S3 = """
sources.results = { path = "s3://shop/log" }
sources.products = { path = "s3://shop/products", format = "delta" }
storage.catalog = "lake"

[spark.conf]
"spark.sql.catalog.lake" = "org.apache.iceberg.spark.SparkCatalog"
"spark.sql.catalog.lake.type" = "rest"
"spark.sql.catalog.lake.uri" = "http://localhost:PORT"
"spark.sql.catalog.lake.rest.auth.type" = "sigv4"
"spark.sql.catalog.lake.rest.signing-name" = "s3tables"
""" + "".join(f'"{key}" = "{value}"\n' for key, value in TINY_DATA.items())
IN_METASTORE = """
sources.results = { table = "shop.log", columns = { day = "dt" } }
sources.products = { table = "shop.products", format = "delta", columns = { day = "dt" } }
"""
HIVE_SITE = """<configuration><property>
<name>javax.jdo.option.ConnectionURL</name><value>jdbc:derby:{}/metastore;create=true</value>
</property></configuration>"""


@pytest.fixture
def store(tmp_path_factory, monkeypatch):
    """Yields the store's file system and the catalog's port. The store has a host name, as most have."""
    folder, port, catalog_port = tmp_path_factory.mktemp("store"), free_port(), free_port()
    keys = {"AWS_ACCESS_KEY_ID": secrets.token_hex(8), "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    for name, value in (keys | {"AWS_ENDPOINT_URL": f"http://localhost:{port}", "AWS_REGION": "us-east-1"}).items():
        monkeypatch.setenv(name, value)
    options = [*store_options(port, folder), f"-s3.port.iceberg={catalog_port}", "-master.volumeSizeLimitMB=64"]
    with running([program("weed"), "server", "-s3", "-volume.max=50", *options], folder / "store.log"):
        until(lambda: listens(port) and listens(catalog_port), 180, "the store")
        master = "127.0.0.1:" + ".".join(re.findall(r"-master\.port(?:\.grpc)?=(\d+)", " ".join(options)))
        buckets = "s3.bucket.create -name shop\ns3tables.bucket -create -name warehouse -account admin\n"
        subprocess.run([program("weed"), "shell", f"-master={master}"], input=buckets, text=True, check=True)
        yield fs.S3FileSystem(endpoint_override=f"http://localhost:{port}", region="us-east-1"), catalog_port


def check_a_day_on_s3(settings):
    release = Releases(settings.storage.releases).load()
    with open_warehouse(settings) as warehouse:
        spark, products = warehouse.spark, sample_tables()[1]
        for version in (products.assign(title="An old title that is longer"), products):
            spark.createDataFrame(version).write.format("delta").save(settings.sources.products.path, mode="overwrite")
        as_files = settings.sources.products.model_copy(update={"format": None})
        misread = settings.model_copy(update={"sources": settings.sources.model_copy(update={"products": as_files})})
        with pytest.raises(UserError, match=r'is a Delta table.*format = "delta"'):
            read_products(spark, misread, DAY, settings.template)

        run = run_day(warehouse, release, DAY)
        publish(warehouse, run)  # The second time replaces the day.
        spark.sql(f"ALTER TABLE {warehouse.open(DAILY_NDCG)} SET TBLPROPERTIES ('gc.enabled' = 'false')")
        maintain(warehouse, datetime.now(UTC))
        assert warehouse.namespace.startswith("`lake`")
        assert [row["run_id"] for row in warehouse.read(LABELS).collect()] == [run.run_id] * 72
        texts = spark.table(f"{warehouse.namespace}.training_data").select("product_text").collect()
        assert {text for (text,) in texts} == set(products["title"])
        assert [warehouse.metadata(table, "snapshots").count() for table in (LABELS, DAILY_NDCG)] == [1, 2]


def test_a_day_is_read_from_s3_and_delta_into_a_rest_catalog_and_maintained_there(store, tmp_path, models):
    files, catalog_port = store
    log = sample_tables()[0].drop(columns="day").to_csv(index=False)
    for day, text in {DAY: log, "2026-01-04": "This file is never opened."}.items():
        with files.open_output_stream(f"shop/log/day={day}/part.csv") as file:
            file.write(text.encode())
    new_project(tmp_path, ON_S3.replace("PORT", str(catalog_port)), models)
    in_new_process(check_a_day_on_s3, tmp_path)
    assert files.get_file_info(fs.FileSelector("warehouse/relcascade", recursive=True))


def check_tables_in_a_metastore(settings):
    with open_warehouse(settings) as warehouse:
        spark, folder = warehouse.spark, Path.cwd() / "shop"
        spark.sql(f"CREATE DATABASE shop LOCATION '{folder}'")
        spark.sql(
            "CREATE TABLE shop.log (query string, product_id string, position int) PARTITIONED BY (dt string) "
            "STORED AS SEQUENCEFILE"
        )
        spark.sql(
            "CREATE TABLE shop.products (product_id string, title string, dt string) USING delta PARTITIONED BY (dt)"
        )
        for day in ("20251201", "20260105"):
            spark.sql(f"INSERT INTO shop.log PARTITION (dt = '{day}') VALUES ('pan of {day}', '1', 1)")
            spark.sql(f"INSERT INTO shop.products VALUES ('1', 'Pan of {day}', '{day}')")
        earlier = list(folder.glob("*/dt=20251201/part-*"))
        assert len(earlier) == 2
        for file in earlier:
            file.write_text("This file is never opened.")
        assert [row["query"] for row in readable(scan_log(spark, settings, DAY)).collect()] == ["pan of 20260105"]
        products = read_products(spark, settings, DAY, settings.template).collect()
        assert [row["fields"]["title"] for row in products] == ["Pan of 20260105"]
        assert warehouse.read(LABELS).isEmpty()


def test_hive_and_delta_tables_of_a_metastore_are_read_from_the_days_partition_alone(tmp_path, monkeypatch):
    """The metastore is embedded, because the server in Spark's jars can't be kept on loopback."""
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/hive-site.xml").write_text(HIVE_SITE.format(tmp_path))
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path / "conf"))
    new_project(tmp_path, IN_METASTORE)
    in_new_process(check_tables_in_a_metastore, tmp_path)
