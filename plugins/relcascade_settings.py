"""The project's settings, and the secrets that Airflow keeps for it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from airflow.providers.common.compat.sdk import AirflowNotFoundException, BaseHook

from relcascade.config.settings import ENVIRONMENT_VARIABLE, Settings, load_settings
from relcascade.warehouse.launch import CATALOG_LOGIN, SETTINGS_POINTER

_LOGINS = {
    "relcascade_catalog": tuple(CATALOG_LOGIN.values()),
    "relcascade_store": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
}


def project_settings() -> Settings:
    """Loads the file that RELCASCADE_CONFIG names, or else that of the project where `init --airflow` was run."""
    if (pointer := Path(__file__).with_name(SETTINGS_POINTER)).is_file():
        os.environ.setdefault(ENVIRONMENT_VARIABLE, pointer.read_text(encoding="utf-8").strip())
    return load_settings()


@contextmanager
def logins() -> Iterator[None]:
    """Puts logins into the environment, which a job inherits. The hook's `env_vars` would show on a command line."""
    before = {name: os.environ.get(name) for names in _LOGINS.values() for name in names}
    try:
        for connection_id, names in _LOGINS.items():
            with suppress(AirflowNotFoundException):
                connection = BaseHook.get_connection(connection_id)
                os.environ.update(zip(names, (connection.login or "", connection.password or ""), strict=True))
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
