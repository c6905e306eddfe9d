# One image for Airflow, the Spark master and its workers, so that drivers and executors run the same code.
FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*
COPY . /opt/relcascade
RUN pip install --no-cache-dir --constraint /opt/relcascade/constraints.txt \
    "/opt/relcascade[airflow]" apache-airflow-providers-postgres
ARG USER_ID=1000
RUN useradd --create-home --uid "$USER_ID" relcascade && install --directory --owner relcascade /state
USER relcascade
WORKDIR /project
