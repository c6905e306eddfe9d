"""The project's settings, and the secrets that Airflow keeps for it."""

import os
from contextlib import suppress
from pathlib import Path

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from relcascade.config.settings import ENVIRONMENT_VARIABLE, Settings, load_settings
from relcascade.warehouse.launch import CATALOG_LOGIN, SETTINGS_POINTER

_LOGINS = {
    "relcascade_catalog": tuple(CATALOG_LOGIN.values()),
    "relcascade_store": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
}


def project_settings() -> Settings:
    """From RELCASCADE_CONFIG, or else from where `relcascade init --airflow` was run."""
    if (pointer := Path(__file__).with_name(SETTINGS_POINTER)).is_file():
        os.environ.setdefault(ENVIRONMENT_VARIABLE, pointer.read_text(encoding="utf-8").strip())
    return load_settings()


def export_logins() -> None:
    """Into the task's own environment, which its job inherits. The hook would put `env_vars` on a command line."""
    for name, variables in _LOGINS.items():
        with suppress(AirflowNotFoundException):
            connection = Connection.get(name)
            os.environ.update(zip(variables, (connection.login or "", connection.password or ""), strict=True))
