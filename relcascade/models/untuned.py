"""What a stage's model knows before fine-tuning, for `relcascade evaluate` to measure against."""

from collections.abc import Sequence

import numpy as np
import torch

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.models.batching import BATCH_TOKENS, batches, choose_device
from relcascade.models.pretrained import load_pretrained
from relcascade.models.scorer import float_type
from relcascade.models.tokens import PairTokenizer, is_decoder


@torch.inference_mode()
def untuned_features(settings: Settings, stage: Stage, queries: Sequence[str], products: Sequence[str]) -> np.ndarray:
    """The hidden state that a classification head would read, for each pair."""
    device = torch.device(choose_device(stage.name, bool(stage.spark.gpus), (), torch.cuda.device_count()))
    model, tokenizer = load_pretrained(stage, settings.scale, float_type(stage.scoring_precision))
    body = model.base_model.to(device).eval()
    pairs = PairTokenizer(tokenizer, model.config, settings.template.prompt, stage.max_length)
    encoded = pairs.encode(queries, products)
    lengths = np.array([len(tokens.ids) for tokens in encoded])
    features = np.zeros((len(encoded), model.config.hidden_size), dtype=np.float32)
    for rows in batches(lengths, BATCH_TOKENS[device.type]):
        inputs = {name: tensor.to(device) for name, tensor in pairs.pad([encoded[row] for row in rows]).items()}
        pooled = lengths[rows] - 1 if is_decoder(model.config) else 0
        features[rows] = body(**inputs).last_hidden_state[np.arange(len(rows)), pooled].float().cpu().numpy()
    return features
