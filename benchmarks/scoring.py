"""Times relcascade's scorer and other libraries one after another, on the same weights, pairs and cores.

python benchmarks/scoring.py --pairs FILE --json

FILE is Parquet with `query` and `title`. A GPU is used where there is one. With --paper it needs no network.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))  # A bare GPU host has the checkout and no installed package.

from benchmarks import weights  # noqa: E402
from benchmarks.matmul import peak_flops, useful_flops  # noqa: E402
from relcascade.models import CARD_FILE  # noqa: E402
from relcascade.models.scorer import quiet_transformers  # noqa: E402
from relcascade.models.text import clean_text, normalize_query  # noqa: E402

Figures = dict[str, Any]
GPU = torch.cuda.is_available()
DEVICE, PRECISION = ("cuda:0", "bfloat16") if GPU else ("cpu", "float32")
PAIRS = {"encoder": 20_000, "decoder": 2000} if GPU else {"encoder": 1200, "decoder": 128}
BATCH_SIZES = (
    {"encoder": [64, 256, 1024], "decoder": [16, 64, 128]}
    if GPU
    else {"encoder": [8, 16, 32, 64], "decoder": [4, 16, 64]}
)
BACKENDS = {"float32": ("torch", "onnx", "openvino"), "bfloat16": ("torch", "openvino"), "int8": ("onnx",)}
PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
VLLM_PYTHON = ROOT / ".venv-vllm" / "bin" / "python"
# These keep OpenVINO and vLLM from sending usage data, and keep vLLM in one process on loopback.
PEERS_ENVIRONMENT = {
    "CI": "true",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


def draw(pairs: pd.DataFrame, count: int) -> Figures:
    """Draws `count` pairs in a seeded order, grouped by query as in a day's log."""
    queries = pairs["query"].drop_duplicates().sample(frac=1, random_state=0)
    drawn = pairs.set_index("query").loc[queries][:count]
    return {"queries": drawn.index.tolist(), "titles": drawn["title"].tolist()}


def contest(job: Figures, python: Path | str = sys.executable) -> Figures:
    path = Path(job["model"]).parent / "job.json"
    path.write_text(json.dumps({"device": DEVICE, "prompt": weights.PROMPT, "sizes": [0], "always": []} | job))
    environment = os.environ | PEERS_ENVIRONMENT | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [python, "-m", "benchmarks.contestant", path], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    figures = json.loads(path.read_text())
    way = " ".join(job[key] for key in ("way", "backend", "precision") if key in job)
    print(f"{Path(job['model']).name}, {way}: {figures['pairs_per_second']:,.1f} pairs a second", file=sys.stderr)
    return figures


def against(reference: Figures, others: dict[str, Figures]) -> dict[str, Figures]:
    """Each contestant's figures, with its agreement with the reference in place of its probabilities."""
    expected, figures = np.array(reference["probabilities"]), {}
    for name, other in others.items():
        got = np.array(other["probabilities"])
        figures[name] = {key: value for key, value in other.items() if key != "probabilities"} | {
            "same_grades": (got.argmax(axis=1) == expected.argmax(axis=1)).mean(),
            "largest_gap_in_log_probability": np.abs(np.log(got / expected)).max(),
        }
    return figures


def encoder(job: Figures, precisions: list[str], torch_only: bool) -> Figures:
    figures: Figures = {}
    for precision in precisions:
        timed = {"relcascade": contest(job | {"way": "relcascade", "precision": precision})}
        for backend in BACKENDS[precision]:
            if backend == "torch" or not torch_only:
                peer = {"way": "crossencoder", "backend": backend, "precision": precision}
                python = sys.executable if backend == "torch" else PEERS_PYTHON
                timed[backend] = contest(job | peer | {"sizes": BATCH_SIZES["encoder"]}, python)
        speeds = {name: figure["pairs_per_second"] for name, figure in timed.items()}
        ours = speeds.pop("relcascade")
        best = (
            {"vs_best_peer": ours / max(speeds.values()), "best_peer": max(speeds, key=speeds.__getitem__)}
            if speeds
            else {}
        )
        if precision == PRECISION:
            reference = timed["torch"]
            figures |= {"vs_crossencoder": ours / speeds["torch"], **best, **against(reference, timed)}
        else:
            figures[precision] = best | against(reference, timed)
    return figures


def decoder(job: Figures) -> Figures:
    job = job | {"precision": PRECISION}
    ours, peer = contest(job | {"way": "relcascade"}), job | {"way": "peft", "sizes": BATCH_SIZES["decoder"]}
    baseline = contest(peer | {"merged_and_sorted": False, "always": [64]})
    tuned = contest(peer | {"merged_and_sorted": True})
    served = {"vllm": contest(job | {"way": "vllm"}, VLLM_PYTHON)} if VLLM_PYTHON.exists() else {}
    return {
        **{f"vs_{name}": ours["pairs_per_second"] / peer["pairs_per_second"] for name, peer in served.items()},
        "vs_peft": ours["pairs_per_second"] / baseline["by_batch_size"]["64"],
        "vs_peft_at_its_best_batch": ours["pairs_per_second"] / baseline["pairs_per_second"],
        "vs_merged_and_sorted": ours["pairs_per_second"] / tuned["pairs_per_second"],
        **against(baseline, {"relcascade": ours, "peft": baseline, "merged_and_sorted": tuned, **served}),
    }


def time_stage(name: str, pairs: pd.DataFrame, folder: Path, arguments: argparse.Namespace) -> Figures:
    kind = "encoder" if name == "encoder" else "decoder"
    torch.manual_seed(0)
    if name == "encoder" and arguments.encoder:
        shutil.copytree(arguments.encoder, folder)
    elif arguments.paper:
        weights.paper_stage(name, folder, [*pairs["query"], *pairs["title"]], DEVICE, PRECISION, arguments.layers)
    else:
        weights.public_stage(name, folder)
    texts = draw(pairs, min(PAIRS[kind], arguments.limit or len(pairs)))
    flops = useful_flops(folder, PRECISION, DEVICE, **texts)
    torch.cuda.empty_cache()
    job = texts | {"model": str(folder), "max_length": json.loads((folder / CARD_FILE).read_text())["max_length"]}
    figures = encoder(job, [PRECISION, *arguments.also], arguments.torch_only) if kind == "encoder" else decoder(job)
    share = flops * figures["relcascade"]["pairs_per_second"] / peak_flops(DEVICE, PRECISION)
    return {"pairs": len(texts["queries"]), "matmul_share": share, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=Path, required=True)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--encoder", type=Path, help="a trained stage without match marks, in place of MiniLM-L6")
    parser.add_argument("--also", nargs="+", default=[], choices=["bfloat16", "int8"], help="more encoder precisions")
    parser.add_argument("--paper", action="store_true", help="random weights in the paper's three shapes")
    parser.add_argument("--layers", type=int, help="cuts those shapes, to fit a small machine")
    parser.add_argument("--limit", type=int, help="at most this many pairs")
    arguments = parser.parse_args()
    quiet_transformers()
    arguments.torch_only = GPU or arguments.paper or not PEERS_PYTHON.exists()
    if arguments.torch_only:
        print("No ONNX or OpenVINO peer: they need a CPU, public weights and `make .venv-peers`.", file=sys.stderr)
    raw = pd.read_parquet(arguments.pairs, columns=["query", "title"])
    texts = {"query": normalize_query(pa.array(raw["query"])), "title": clean_text(pa.array(raw["title"]))}
    pairs = pa.table(texts).to_pandas().drop_duplicates()
    figures: Figures = {"device": torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU threads"}
    for name in weights.PAPER if arguments.paper else weights.PUBLIC:
        with tempfile.TemporaryDirectory() as work:
            figures[name] = time_stage(name, pairs, Path(work, name), arguments)
    print(json.dumps(figures, indent=1) if arguments.json else pd.json_normalize(figures).T.to_string(header=False))


if __name__ == "__main__":
    main()
