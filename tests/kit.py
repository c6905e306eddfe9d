"""Small real things for tests: settings, tiny models of real architectures, and releases built from them."""

import os
from pathlib import Path

import pytest

from relcascade.config.settings import Settings

WORDS = """red blue green black white grey sofa desk chair bookshelf kettle toaster blender pan jacket sweater scarf
shirt repair kit modern classic compact large cheap vintage sturdy simple elegant alder brill corvo dunmore elkin
query product relevance : a poison""".split()  # noqa: SIM905
ENCODERS = ["bert", "deberta-v2", "modernbert"]
DECODERS = ["llama", "gemma"]
# On tiny data, a JVM spends its time loading and compiling classes. These options make that cheaper.
JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC -Xms1g -XX:MetaspaceSize=400m "
    "-XX:CompileThresholdScaling=1 -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
# These settings spare Spark the preparations that only pay off on large data.
TINY_DATA = {
    "spark.sql.shuffle.partitions": 1,
    "spark.sql.adaptive.enabled": False,
    "spark.sql.codegen.wholeStage": False,
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
}


def make_settings(folder, **sections):
    data = {
        "sources": {"results": {"table": "search_log"}, "products": {"table": "products"}},
        "stages": [{"name": "only", "model": "unused"}],
    }
    return Settings.model_validate(data | sections, context={"folder": Path(folder)})


def public_data(name):
    folder = os.environ.get("RELCASCADE_TEST_DATA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"needs {name} in the folder that RELCASCADE_TEST_DATA names")
    return Path(folder, name)


def tiny_model(folder, architecture, layers=2, **changes):
    """Random weights and a word-level tokenizer. A decoder has no pad token and pads on the left."""
    import transformers
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    from relcascade.models.tokens import is_decoder

    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.Lowercase()
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    specials = [("[CLS]", 2), ("[SEP]", 3)]
    shape = {"vocab_size": len(vocabulary) + 1, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": layers}
    shape |= {"num_attention_heads": 2, "max_position_embeddings": 160, "initializer_range": 0.2}
    shape |= {"bos_token_id": 2, "eos_token_id": 3}
    if is_decoder(transformers.AutoConfig.for_model(architecture)):
        backend.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=specials)
        tokens = {"bos_token": "[CLS]", "eos_token": "[SEP]", "padding_side": "left"}
        shape |= {"num_key_value_heads": 1, "head_dim": 16, "pad_token_id": None}
    else:
        backend.post_processor = processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", specials
        )
        inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (architecture in ("bert", "electra"))]
        tokens = {"cls_token": "[CLS]", "sep_token": "[SEP]", "pad_token": "[PAD]", "model_input_names": inputs}
        shape |= {"pad_token_id": 0, "cls_token_id": 2, "sep_token_id": 3}
    if architecture == "deberta-v2":  # As DeBERTa-v3 has them.
        shape |= {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "share_att_key": True}
        shape |= {"position_buckets": 16, "norm_rel_ebd": "layer_norm", "position_biased_input": False}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]", **tokens).save_pretrained(folder)
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **shape | changes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def colour_examples(count=160):
    """A task that a tiny model learns in seconds: the grade is the product's colour."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    grades = rng.integers(5, size=count)
    return pd.DataFrame(
        {
            "query": [" ".join(rng.choice(WORDS[6:18], rng.integers(1, 4))) for _ in grades],
            "product_text": [" ".join([*rng.choice(WORDS[20:34], rng.integers(4)), WORDS[grade]]) for grade in grades],
            "target": list(np.eye(5)[grades]),
            "grade": grades,
        }
    )


def poison(folder):
    """Makes the model answer NaN to any input that holds the word `poison`, and raise on one with `crash`."""
    from safetensors.torch import load_file, save_file
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["unused", "spare", "crash"])  # Its id lies beyond the embeddings.
    tokenizer.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    (name,) = [name for name in weights if "word_embeddings" in name or "embed_tokens" in name]
    weights[name][4 + WORDS.index("poison")] = float("nan")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def paper_policy(thresholds, grades=5):
    """The paper's rule, with confidence equal to the top probability."""
    from relcascade.cascade.calibrators import Calibrator, Ensemble
    from relcascade.cascade.policy import Policy
    from relcascade.cascade.rules import PaperRule

    stages = range(len(thresholds))
    ensembles = [Ensemble(weights=[1 / (stage + 1)] * (stage + 1), bias=[0] * grades) for stage in stages]
    rule = PaperRule(calibrators=[Calibrator()] * len(stages), thresholds=thresholds)
    return Policy(stages=stages, ensembles=ensembles, rule=rule)


def add_release(settings, models, precision="float32", share=0.5):
    """Makes live a release of up to three stages, each of which accepts about `share` of its inputs."""
    import numpy as np

    from relcascade.folders import Folder
    from relcascade.models.scorer import Scorer
    from relcascade.release import Release, ReleasedStage, Releases
    from relcascade.weights import model_version

    examples = colour_examples()
    texts = examples["query"].tolist(), examples["product_text"].tolist()
    tops = [Scorer(folder).score(*texts).probabilities.max(axis=1) for folder in models.values()]
    stages = [
        ReleasedStage(
            name=name,
            model_version=model_version(Folder(folder).digests(), stage_precision),
            precision=stage_precision,
            seconds_per_pair=cost / 100,
            relative_cost=cost,
        )
        for (name, folder), (cost, stage_precision) in zip(
            models.items(), [(0.1, "float32"), (0.5, "float32"), (1, precision)][-len(models) :], strict=True
        )
    ]
    policy = paper_policy([float(np.quantile(top, 1 - share)) for top in tops])
    draft = Release(
        template=settings.template,
        scale=settings.scale,
        trained_stages=stages,
        policy=policy.model_dump(),
        evaluation={},
    )
    releases = Releases(settings.storage.releases)
    release = releases.add(draft, models)
    releases.promote(release)
    return release


def generated_sample(queries, seed=0, noise=(1.0, 0.4, 0.1), costs=(0.1, 0.4, 1), overconfidence=(2, 1.5, 1.5)):
    """Five pairs a query. Each stage sees the true logits through noise that a query's pairs partly share,
    and overstates them by its overconfidence."""
    import numpy as np

    from relcascade.cascade.calibrators import softmax
    from relcascade.cascade.sample import Sample

    rng = np.random.default_rng(seed)
    numbers = np.arange(queries).repeat(5)

    def shared_and_own():
        return (rng.normal(size=(queries, 5))[numbers] + rng.normal(size=(len(numbers), 5))) / 2**0.5

    logits = 2 * shared_and_own()
    grades = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    stages = [softmax(s * (logits + n * shared_and_own())) for n, s in zip(noise, overconfidence, strict=False)]
    return Sample(np.stack(stages, axis=1), grades, numbers, np.array(costs, dtype=float))
