"""The Spark session, the Iceberg catalog, and reading and committing relcascade's tables."""
