"""The jars that Spark needs to reach a project's catalog, store and sources."""

from relcascade.config.settings import Settings
from relcascade.folders import is_url

_POSTGRESQL = "org.postgresql:postgresql:42.7.8"
_S3 = "org.apache.iceberg:iceberg-aws-bundle:1.12.0"


def connector_conf(settings: Settings) -> dict[str, str]:
    if not settings.spark.packages:
        return {}
    extra = [_POSTGRESQL] * bool(settings.storage.catalog_uri) + [_S3] * is_url(settings.storage.warehouse)
    return {"spark.jars.packages": ",".join([*settings.spark.packages, *extra])}
