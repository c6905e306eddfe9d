"""A throwaway Spark job, from which Java archives the classes that every later job would load one by one.

It is a job of its own because some set-ups refuse to archive, as with a Java agent. That must fail no real work.
"""

import logging
import os
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from relcascade.config.settings import Settings
from relcascade.demo.generate import DAYS, write_shop
from relcascade.release import Release
from relcascade.steps.extract import extract
from relcascade.steps.job import submitted_warehouse
from relcascade.warehouse.java import class_archive
from relcascade.warehouse.launch import JOBS, is_one_machine, launch_conf, launch_environment, spark_submit
from relcascade.warehouse.run import new_run_id
from relcascade.warehouse.working import PAIRS

log = logging.getLogger(__name__)


def speed_up_spark(settings: Settings) -> None:
    """Does nothing on a cluster, or where the archive exists."""
    archive = class_archive()
    if archive.exists() or not is_one_machine(settings.spark.master):
        return
    log.info("Preparing Spark to start faster. This takes about a minute, once.")
    try:
        archive.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=archive.parent) as work:
            _record(settings, draft := Path(work, archive.name))
            for outdated in archive.parent.glob("*.jsa"):
                outdated.unlink()
            draft.rename(archive)
    except (OSError, subprocess.CalledProcessError):
        log.info("Java could not write %s. Spark works without it, and starts a few seconds slower.", archive)


def _record(settings: Settings, archive: Path) -> None:
    options = f"-XX:TieredStopAtLevel=1 {shlex.quote(f'-XX:ArchiveClassesAtExit={archive}')}"
    conf = launch_conf(settings, "local") | {"spark.driver.extraJavaOptions": options}
    # The user's catalogs stay out of it.
    properties = [f"--conf={key}={value}" for key, value in conf.items() if not key.startswith("spark.sql.catalog")]
    job = [str(JOBS / "rehearse.py"), str(archive.parent)]
    command = [spark_submit() or "spark-submit", "--master=local", *properties, *job]
    subprocess.run(command, env=os.environ | launch_environment("local"), capture_output=True, check=True)


def rehearse(folder: Path) -> None:
    write_shop(folder, rated_queries=1, logged_queries=4)
    sources = {"results": {"path": "search_log.parquet"}, "products": {"path": "products.parquet"}}
    stages = [{"name": "unused", "model": "unused"}]
    settings = Settings.model_validate({"sources": sources, "stages": stages}, context={"folder": folder})
    release = Release(template=settings.template, scale=settings.scale, ladder=(), policy={}, evaluation={})
    with submitted_warehouse(settings) as warehouse:
        extract(warehouse, release, DAYS[0], new_run_id())
        warehouse.read_frozen(PAIRS).toArrow()
