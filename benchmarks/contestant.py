"""Times one scoring library in a separate process, so that its peak memory is measured alone.

`scoring.py` starts it with a job file. The ONNX, OpenVINO and vLLM peers run it under another Python.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

Job = dict[str, Any]
Score = Callable[[int], np.ndarray]  # from a batch size to the pairs' probabilities
ROUNDS = 3


def relcascade(job: Job) -> Score:
    from relcascade.models.scorer import Scorer

    scorer = Scorer(Path(job["model"]), job["precision"], job["device"])
    job["forward_pass"] = type(scorer.forward).__name__
    return lambda _: scorer.score(job["queries"], job["titles"]).probabilities


def crossencoder(job: Job) -> Score:
    from sentence_transformers import CrossEncoder, export_dynamic_quantized_onnx_model

    backend, precision, folder = job["backend"], job["precision"], job["model"]
    options: dict[str, Any] = {"dtype": precision} if backend == "torch" else {}
    if backend == "openvino":  # By default, OpenVINO picks bfloat16 where the CPU has it.
        options["ov_config"] = {"INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision]}
    if precision == "int8":
        kind: Any = "avx512_vnni" if torch.cpu._is_vnni_supported() else "avx2"
        export_dynamic_quantized_onnx_model(CrossEncoder(folder, backend="onnx"), kind, folder, file_suffix="int8")
        options["file_name"] = "onnx/model_int8.onnx"
    model = CrossEncoder(
        folder, backend=backend, device=job["device"], max_length=job["max_length"], model_kwargs=options
    )
    pairs = list(zip(job["queries"], job["titles"], strict=True))
    return lambda size: model.predict(pairs, batch_size=size, convert_to_tensor=True).float().softmax(1).cpu().numpy()


def peft(job: Job) -> Score:
    from peft import PeftModel
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = Path(job["model"])
    base = AutoModelForSequenceClassification.from_pretrained(
        folder / "base", dtype=job["precision"], device_map=job["device"]
    )
    model, tokenizer = PeftModel.from_pretrained(base, folder / "adapter").eval(), AutoTokenizer.from_pretrained(folder)
    prompts = [job["prompt"].format(query=q, product=t) for q, t in zip(job["queries"], job["titles"], strict=True)]
    order = np.arange(len(prompts))
    if job["merged_and_sorted"]:
        model, order = model.merge_and_unload(), np.argsort([len(ids) for ids in tokenizer(prompts)["input_ids"]])

    def score(size: int) -> np.ndarray:
        cuts = ([prompts[row] for row in order[start : start + size]] for start in range(0, len(prompts), size))
        inputs = (tokenizer(cut, padding=True, return_tensors="pt").to(job["device"]) for cut in cuts)
        return torch.cat([model(**batch).logits for batch in inputs]).float().softmax(1).cpu().numpy()[order.argsort()]

    return score


def vllm(job: Job) -> Score:
    """vLLM batches by itself, and reuses prefixes. We empty its cache, so that no pass helps the next."""
    from vllm import LLM

    options = {"enforce_eager": True} if job["device"] == "cpu" else {}
    model = LLM(job["model"], runner="pooling", dtype=job["precision"], max_model_len=job["max_length"], **options)
    prompts = [job["prompt"].format(query=q, product=t) for q, t in zip(job["queries"], job["titles"], strict=True)]

    def score(_: int) -> np.ndarray:
        model.reset_prefix_cache()
        return np.array([each.outputs.probs for each in model.classify(prompts, use_tqdm=False)])

    return score


def _seconds(score: Score, size: int) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    probabilities = score(size)
    return time.perf_counter() - start, probabilities


def _peak_mib(device: str) -> float:
    if device != "cpu":
        return torch.cuda.max_memory_allocated() / 2**20
    # `getrusage` would start from the parent's peak.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure(job: Job) -> dict[str, Any]:
    """Runs each batch size once. It repeats the fastest size and those in job["always"], and takes the median time."""
    score = {"relcascade": relcascade, "crossencoder": crossencoder, "peft": peft, "vllm": vllm}[job["way"]](job)
    first = None
    with torch.inference_mode():
        if job["way"] != "peft" or job["device"] != "cpu":  # PEFT on a CPU is so slow that it needs no warm-up.
            first = len(job["queries"]) / _seconds(score, job["sizes"][0])[0]
        rounds, peaks = {}, {}
        for size in sorted(job["sizes"]):  # Smallest first, so that a size's peak memory is not a larger size's.
            rounds[size], peaks[size] = [_seconds(score, size)], _peak_mib(job["device"])
        best = min(rounds, key=lambda size: rounds[size][0][0])
        for size in {best, *job["always"]}:
            rounds[size] += [_seconds(score, size) for _ in range(ROUNDS - 1)]
    speeds = {size: len(job["queries"]) / median(seconds for seconds, _ in runs) for size, runs in rounds.items()}
    return {
        "pairs_per_second": speeds[best],
        "in_the_first_pass": first,
        "batch_size": best,
        "by_batch_size": speeds,
        "peak_mib": peaks[best],
        "forward_pass": job.get("forward_pass"),
        "probabilities": rounds[best][0][1].tolist(),
    }


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(json.dumps(measure(json.loads(path.read_text()))))
