"""A throwaway Spark job, from which Java archives the classes that every later job would load one by one.

It is a job of its own because some set-ups refuse to archive, as with a Java agent. That must fail no real work.
"""

import logging
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from subprocess import PIPE, STDOUT
from tempfile import TemporaryDirectory

from relcascade.config.settings import Settings
from relcascade.demo.generate import DAYS, write_shop
from relcascade.release import Release
from relcascade.steps.extract import extract
from relcascade.steps.job import submitted_warehouse
from relcascade.warehouse.java import archive_folder, class_archive
from relcascade.warehouse.launch import JOBS, is_one_machine, launch_conf, launch_environment, spark_submit
from relcascade.warehouse.run import new_run_id
from relcascade.warehouse.working import PAIRS

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 600


def speed_up_spark(settings: Settings) -> None:
    """Does nothing on a cluster, where the archive exists, or where Java has refused before."""
    folder = archive_folder()
    refusal = folder / "refused.log"
    try:
        if not is_one_machine(settings.spark.master) or class_archive() or refusal.exists():
            return
        shutil.rmtree(folder.parent, ignore_errors=True)  # Those of an earlier Java or Spark.
        folder.mkdir(parents=True, exist_ok=True)
        log.info("Preparing Spark to start faster. This takes about a minute, once.")
        with TemporaryDirectory(dir=folder) as work:
            try:
                _record(settings, draft := Path(work, "classes"))
                draft.rename(folder / f"{draft.stat().st_size}.jsa")
            except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
                refusal.write_bytes(error.output or b"")
                log.info("Java made no archive, so Spark starts as before. To try again, remove %s.", refusal)
    except OSError as error:
        log.info("Spark would start faster with an archive in %s, but: %s", folder, error)


def _record(settings: Settings, archive: Path) -> None:
    options = f"-XX:TieredStopAtLevel=1 {shlex.quote(f'-XX:ArchiveClassesAtExit={archive}')}"
    conf = launch_conf(settings, "local") | {"spark.driver.extraJavaOptions": options}
    # The user's catalogs stay out of it.
    properties = [f"--conf={key}={value}" for key, value in conf.items() if not key.startswith("spark.sql.catalog")]
    job = [str(JOBS / "rehearse.py"), str(archive.parent)]
    command = [spark_submit() or "spark-submit", "--master=local", *properties, *job]
    environment = os.environ | launch_environment("local")
    subprocess.run(command, env=environment, stdout=PIPE, stderr=STDOUT, check=True, timeout=_PATIENCE_SECONDS)


def rehearse(folder: Path) -> None:
    write_shop(folder, rated_queries=1, logged_queries=4)
    sources = {"results": {"path": "search_log.parquet"}, "products": {"path": "products.parquet"}}
    stages = [{"name": "unused", "model": "unused"}]
    settings = Settings.model_validate({"sources": sources, "stages": stages}, context={"folder": folder})
    release = Release(template=settings.template, scale=settings.scale, ladder=(), policy={}, evaluation={})
    with submitted_warehouse(settings) as warehouse:
        extract(warehouse, release, DAYS[0], new_run_id())
        warehouse.read_frozen(PAIRS).toArrow()
