"""The jars and properties that Spark needs to reach a project's catalog, store and sources."""

import os
import re
from pathlib import Path

from relcascade.config.settings import Settings
from relcascade.folders import is_url

_POSTGRESQL = "org.postgresql:postgresql:42.7.8"
_DELTA = "io.delta:delta-spark_4.1_2.13:4.4.1"
_ICEBERG_ON_S3 = "org.apache.iceberg:iceberg-aws-bundle:1.12.0"
# Hadoop would bring its own AWS SDK, which is 640 MB and clashes with Iceberg's. It gets the parts that Iceberg's
# lacks, which must have the version of the SDK in that bundle.
_HADOOP_ON_S3 = (
    "org.apache.hadoop:hadoop-aws:3.4.2",
    "software.amazon.awssdk:apache-client:2.54.17",
    "software.amazon.awssdk:s3-transfer-manager:2.54.17",
)
_HADOOPS_SDK = "software.amazon.awssdk:bundle"
_S3_URL = r"\bs3a?://"

_DELTA_CONF = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_S3_CONF = {
    "spark.hadoop.fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
    # Hadoop's own list knows neither profiles nor the roles of Kubernetes service accounts, which Iceberg's does.
    "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider,"
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider,"
    "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
}


def s3_endpoint() -> str | None:
    """The address of an S3-compatible store. Such stores expect the bucket in the path, not in the host name."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def connector_conf(settings: Settings) -> dict[str, str]:
    """Adds no jars if `spark.packages` is empty, because the user then supplies them all."""
    conf, packages = dict[str, str](), list(settings.spark.packages)
    sources = settings.sources.results, settings.sources.products
    locations = " ".join(source.path or source.sql or "" for source in sources)
    if settings.storage.catalog_uri:
        packages.append(_POSTGRESQL)
    if any((source.format or "").lower() == "delta" for source in sources) or "delta.`" in locations.lower():
        conf |= _DELTA_CONF
        packages.append(_DELTA)
    if reads_hive := not all(source.path for source in sources) and _has_metastore(settings):
        conf["spark.sql.catalogImplementation"] = "hive"
    if reads_hive or re.search(_S3_URL, locations):  # Only the metastore knows where its tables are.
        conf |= _S3_CONF
        if endpoint := s3_endpoint():
            conf |= {"spark.hadoop.fs.s3a.endpoint": endpoint, "spark.hadoop.fs.s3a.path.style.access": "true"}
        if ":hadoop-aws:" not in f"{packages} {settings.spark.conf.get('spark.jars.packages')}":
            conf["spark.jars.excludes"] = _HADOOPS_SDK
            packages += [_ICEBERG_ON_S3, *_HADOOP_ON_S3]
    if is_url(settings.storage.warehouse) or _has_catalog_on_s3(settings):
        packages.append(_ICEBERG_ON_S3)
    if settings.spark.packages:
        conf["spark.jars.packages"] = ",".join(_first_versions(packages))
    return conf


def _has_metastore(settings: Settings) -> bool:
    """With Hive turned on and no metastore named, Spark would create one in whichever folder it starts."""
    folders = filter(None, map(os.environ.get, ("SPARK_CONF_DIR", "HADOOP_CONF_DIR")))
    is_in_conf = any(key.endswith("hive.metastore.uris") for key in settings.spark.conf)
    return is_in_conf or any(Path(folder, "hive-site.xml").is_file() for folder in folders)


def _has_catalog_on_s3(settings: Settings) -> bool:
    """A REST catalog does not say beforehand where its tables are, so it counts too."""
    values = (str(value) for key, value in settings.spark.conf.items() if key.startswith("spark.sql.catalog."))
    return any(re.search(rf"^(rest|glue)$|RESTCatalog|iceberg\.aws\.|{_S3_URL}", value) for value in values)


def _first_versions(packages: list[str]) -> list[str]:
    """The user's packages come first, so their choice of a version wins."""
    by_name: dict[str, str] = {}
    for package in packages:
        by_name.setdefault(package.rpartition(":")[0], package)
    return list(by_name.values())
