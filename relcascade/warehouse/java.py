"""Finding the Java that Spark needs, and the options that it runs with."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from relcascade.errors import UserError

# Java's compiler competes with the models for cores, so it is kept to the code that runs most.
ONE_MACHINE_OPTIONS = "-XX:CompileThresholdScaling=10"
_MIN_JAVA = 17
_FIX = f"Install Java {_MIN_JAVA} or newer, and put it on PATH or point JAVA_HOME at it."


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which(Path(home, "bin", "java") if home else "java"):
        return java
    raise UserError(f"Spark needs Java, and there is none {f'in {home}' if home else 'on PATH'}. {_FIX}")


def require_java() -> str:
    """Raises unless a recent enough Java is installed. Returns its version as a sentence."""
    banner = subprocess.run([_java(), "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if version is None or int(version[1]) < _MIN_JAVA:
        raise UserError(f"{_java()} is {f'Java {version[1]}' if version else 'not a working Java'}. {_FIX}")
    return f"Java {version[1]}."
