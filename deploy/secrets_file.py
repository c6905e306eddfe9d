"""Writes the secrets that docker-compose.yml needs to a new file that only its owner can read."""

import base64
import os
import secrets
import sys

NAMES = ("POSTGRES_PASSWORD", "STORE_KEY", "STORE_SECRET", "AIRFLOW_JWT_SECRET", "AIRFLOW_API_SECRET")

if __name__ == "__main__":
    values = {name: secrets.token_hex(32) for name in NAMES}
    values["AIRFLOW_FERNET_KEY"] = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    with os.fdopen(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.writelines(f"{name}={value}\n" for name, value in values.items())
