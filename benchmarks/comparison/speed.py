"""Times `relcascade compare` on two files of 1,000 queries at k=10, once they are scored, and ranx on the same lists.

    python -m benchmarks.comparison.speed HOME_DEPOT_FOLDER RELEASE [--ranx PYTHON] [--work FOLDER]

The queries and titles are Home Depot's. Each query has 15 products, of which each ranker shows 10 at random. ranx runs
in the Python of its own environment, is given relcascade's grades as qrels, and computes the same three metrics with a
paired t test. Each timing is a new process. The first run of each tool is reported apart: relcascade then scores the
pairs, and ranx compiles its functions. With --work, a rerun finds both done.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import relcascade
from benchmarks.processes import RELCASCADE

RANX = """
from ranx import Qrels, Run, compare
runs = [Run.from_file(f"{name}.trec", name=name) for name in ("old", "new")]
report = compare(Qrels.from_file("qrels.trec"), runs, ["ndcg_burges@10", "mrr@10-l3", "precision@10-l3"], "student")
print(report.results["new"]["ndcg_burges@10"])
"""


def write_lists(data: Path, work: Path, queries: int) -> pd.DataFrame:
    """A query's products are those that people rated for it, and then others at random."""
    truth, rng = pd.read_parquet(data / "truth.parquet"), np.random.default_rng(0)
    truth = truth.rename(columns={"product_title": "title"})[["query", "product_id", "title"]]
    chosen = truth["query"].drop_duplicates().sample(queries, random_state=rng)
    others = truth.sample(20 * queries, replace=True, random_state=rng).assign(query=chosen.repeat(20).to_numpy())
    pool = pd.concat([truth[truth["query"].isin(chosen)], others]).drop_duplicates(["query", "product_id"])
    sides = []
    for name in ("old", "new"):
        rows = pool.groupby("query").head(15).groupby("query").sample(10, random_state=rng)
        rows = rows.assign(position=rows.groupby("query").cumcount() + 1)
        rows.to_csv(work / f"{name}.csv", index=False)
        sides.append(rows := rows.assign(topic=rows.groupby("query").ngroup()))
        run = rows.assign(q0="Q0", score=-rows["position"], tag=name)
        columns = ["topic", "q0", "product_id", "position", "score", "tag"]
        run.to_csv(work / f"{name}.trec", sep=" ", columns=columns, header=False, index=False)
    return pd.concat(sides).drop_duplicates(["query", "product_id"])


def timed(name: str, command: list[object], work: Path, runs: int) -> str:
    """Prints the wall and CPU seconds, and returns the last run's output."""
    walls, cpus = [], []
    for _ in range(runs + 1):
        start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        output = subprocess.check_output(list(map(str, command)), cwd=work, text=True)
        walls.append(time.perf_counter() - start)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
    wall, cpu = statistics.median(walls[1:]), statistics.median(cpus[1:])
    print(f"{name}: first run {walls[0]:.1f} s (CPU {cpus[0]:.1f} s), then a median of {wall:.2f} s (CPU {cpu:.2f} s)")
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("release", type=Path)
    parser.add_argument("--ranx", type=Path)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := (arguments.work or Path(scratch)).absolute()).mkdir(exist_ok=True)
        os.environ |= {"RELCASCADE_CACHE": str(work / "cache"), "NUMBA_CACHE_DIR": str(work / "numba")}
        pairs, release = write_lists(arguments.data, work, 1000), arguments.release.absolute()
        command = [RELCASCADE, "compare", "old.csv", "new.csv", "--release", release, "--json"]
        found = json.loads(timed("relcascade", command, work, arguments.runs))
        # ranx counts a query without any gain as 0, where relcascade leaves it out.
        total = found["second"] * found["difference"]["queries"]
        print(f"  {len(pairs):,} pairs. The new ranker's NDCG@10 sums to {total:.4f}.")
        if arguments.ranx:
            qrels = relcascade.Cascade.load(release).label(pairs).assign(iteration=0)
            columns = ["topic", "iteration", "product_id", "grade"]
            qrels.to_csv(work / "qrels.trec", sep=" ", columns=columns, header=False, index=False)
            mean = float(timed("ranx", [arguments.ranx.absolute(), "-c", RANX], work, arguments.runs))
            print(f"  The new ranker's NDCG@10 sums to {mean * 1000:.4f}.")


if __name__ == "__main__":
    main()
