"""The demo, from generated data to published tables."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from datetime import UTC, datetime
from importlib import import_module
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from relcascade.analysis.sql import print_query
from relcascade.config.settings import FILE_NAME, load_settings
from relcascade.daily.pipeline import run_day
from relcascade.demo.airflow import airflow, run_daily_dag
from relcascade.demo.generate import DAYS, RARE_QUERIES, write_shop
from relcascade.errors import UserError
from relcascade.formats.rows import Format
from relcascade.judgments.imports import import_ratings
from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.ratings import read_ratings
from relcascade.training.calibrate import build_release
from relcascade.training.promote import promote
from relcascade.training.summaries import describe_release
from relcascade.warehouse.store import open_warehouse

log = logging.getLogger(__name__)

_VIEWS = {
    "Where pairs left the cascade": """
        SELECT day, stage, pairs_in, pairs_scored, pairs_cached, pairs_decided,
               round(pairs_decided / sum(pairs_decided) OVER (PARTITION BY day), 3) AS share
        FROM routing_attribution ORDER BY day, stage_order""",
    "NDCG@10": """
        SELECT day, ranker, queries, round(ndcg, 3) AS ndcg, round(expected_ndcg, 3) AS expected_ndcg
        FROM daily_ndcg WHERE slice = 'all' ORDER BY day, ranker""",
    "The worst queries of the last day": """
        SELECT ranker, query, round(ndcg, 3) AS ndcg, cause, blamed_text AS shown, better_text AS better
        FROM root_causes WHERE day = (SELECT max(day) FROM published_days) ORDER BY traffic_lost DESC LIMIT 5""",
}


def run_demo(project: Path) -> None:
    if find_spec("airflow") is None:
        raise UserError('The demo runs Airflow. Install relcascade with its extra: pip install ".[airflow]"')
    path = project / FILE_NAME
    text = (files("relcascade.demo") / FILE_NAME).read_bytes()
    is_demo = path.is_file() and path.read_bytes().startswith(text.splitlines()[0])
    if not is_demo and any(project.glob("*")):
        raise UserError(f"{project} holds other files. Give the demo a new folder.")
    project.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text)
    write_shop(project / "data", rare_queries=RARE_QUERIES)
    settings = load_settings(path)
    with ThreadPoolExecutor() as background, ExitStack() as stack:
        training = background.submit(import_module, "relcascade.training.train")  # torch loads while Java starts.
        warehouse = stack.enter_context(open_warehouse(settings))
        migration = background.submit(airflow, project, "db", "migrate")
        file = RatingFile(project / "data" / "labels.csv")
        import_ratings(warehouse, file, *read_ratings(file, settings, datetime.now(UTC)))
        training.result().train(settings, lambda _: nullcontext(warehouse), settings.stages)
        release = build_release(warehouse)
        log.info("%s", describe_release(release))
        promote(warehouse, release)
        migration.result()
        log.info("Airflow runs the DAG relcascade_daily for %s. Its log is in %s.", DAYS[1], settings.storage.logs)
        dag_run = background.submit(run_daily_dag, project, DAYS[1])
        # The DAG starts Spark for each task, so this day is done, and its scores are cached, before the DAG scores.
        run_day(warehouse, release, DAYS[0])
        dag_run.result()
        for title, sql in _VIEWS.items():
            print(f"\n{title}\n")
            print_query(warehouse, sql, Format.table, sys.stdout)
    print(f"\nThe report: {Path(settings.storage.reports, f'{DAYS[-1]}.html')}")
    print(f'Next: RELCASCADE_CONFIG={path} relcascade sql "SELECT * FROM labels LIMIT 10"')
