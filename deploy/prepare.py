"""Creates the catalog's database and the bucket, if they are missing."""

import os

import psycopg
from pyarrow import fs

if __name__ == "__main__":
    airflow_database = os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"].replace("+psycopg", "")
    with psycopg.connect(airflow_database, autocommit=True) as database:
        if not database.execute("SELECT 1 FROM pg_database WHERE datname = 'relcascade'").fetchone():
            database.execute("CREATE DATABASE relcascade")
    store = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
    store.create_dir("relcascade")
