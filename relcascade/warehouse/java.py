"""The JVM under Spark: finding it, and the options that suit short jobs on one machine."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from relcascade.errors import UserError
from relcascade.folders import cache_folder

_MIN_JAVA = 17
_FIX = f"Install Java {_MIN_JAVA} or newer, and put it on PATH or point JAVA_HOME at it."
# Java's compiler competes with the models for cores. This keeps it to the code that runs for each row.
_PATIENT_JIT = (
    "-XX:Tier3InvocationThreshold=1000 -XX:Tier3MinInvocationThreshold=500 -XX:Tier3CompileThreshold=10000 "
    "-XX:Tier4InvocationThreshold=200000 -XX:Tier4MinInvocationThreshold=24000 -XX:Tier4CompileThreshold=600000 "
    "-XX:Tier4BackEdgeThreshold=1000000"
)


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which(Path(home, "bin", "java") if home else "java"):
        return java
    raise UserError(f"Spark needs Java, and there is none {f'in {home}' if home else 'on PATH'}. {_FIX}")


def require_java() -> str:
    """Returns its version, in words."""
    banner = subprocess.run([_java(), "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if version is None or int(version[1]) < _MIN_JAVA:
        raise UserError(f"{_java()} is {f'Java {version[1]}' if version else 'not a working Java'}. {_FIX}")
    return f"Java {version[1]}."


def archive_folder() -> Path:
    """For Spark's classes, ready to map. It is named for this Python environment, and then for its Java and Spark."""
    spark = find_spec("pyspark")
    installed = [Path(file).stat().st_mtime for file in (_java(), spark and spark.origin) if file]
    outer, inner = (hashlib.sha256(str(each).encode()).hexdigest()[:16] for each in (sys.prefix, installed))
    return cache_folder() / f"classes-{outer}" / inner


def class_archive() -> Path | None:
    """Its name is its size, because Java crashes on one that was cut short. It passes over other damage."""
    with suppress(OSError):
        return next((path for path in archive_folder().glob("*.jsa") if path.stem == str(path.stat().st_size)), None)
    return None


def one_machine_options() -> str:
    if (archive := class_archive()) is None:
        return _PATIENT_JIT
    return f"{_PATIENT_JIT} -XX:+VerifySharedSpaces {shlex.quote(f'-XX:SharedArchiveFile={archive}')}"
