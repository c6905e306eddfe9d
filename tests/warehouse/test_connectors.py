"""Which jars a project gets. `make platforms` tests that they work."""

import pytest

from relcascade.warehouse.connectors import connector_conf
from tests.kit import make_settings

S3_SOURCE = {"iceberg-aws-bundle", "hadoop-aws", "apache-client", "s3-transfer-manager"}


@pytest.fixture
def conf(tmp_path, monkeypatch):
    for name in ("SPARK_CONF_DIR", "HADOOP_CONF_DIR", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)

    def of(results, **spark):
        sources = {"results": results, "products": {"path": "products"}}
        return connector_conf(make_settings(tmp_path, sources=sources, spark={"packages": ["a:own:1"]} | spark))

    return of


@pytest.mark.parametrize(
    ("results", "properties", "added"),
    [
        ({"table": "log"}, {}, set()),
        ({"path": "log", "format": "Delta"}, {}, {"delta-spark_4.1_2.13"}),
        ({"sql": "SELECT * FROM delta.`s3a://shop/log`"}, {}, {"delta-spark_4.1_2.13", *S3_SOURCE}),
        ({"table": "log"}, {"spark.hadoop.hive.metastore.uris": "thrift://127.0.0.1:1"}, S3_SOURCE),
        ({"path": "log"}, {"spark.sql.catalog.lake.type": "rest"}, {"iceberg-aws-bundle"}),
    ],
)
def test_a_project_gets_only_the_jars_that_it_needs(conf, results, properties, added):
    packages = conf(results, conf=properties)["spark.jars.packages"].split(",")
    assert sorted(package.split(":")[1] for package in packages) == sorted({"own", *added})


def test_a_users_own_jars_are_left_alone(conf):
    own = ["org.apache.hadoop:hadoop-aws:3.4.1", "io.delta:delta-spark_4.1_2.13:4.2.0"]
    chosen = conf({"path": "s3://shop/log", "format": "delta"}, packages=own)
    assert (chosen["spark.jars.packages"], chosen.get("spark.jars.excludes")) == (",".join(own), None)
    assert "spark.jars.packages" not in conf({"path": "s3://shop/log"}, packages=[])
