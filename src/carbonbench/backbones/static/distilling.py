"""From a text encoder to a static model, after Model2Vec: each token's state when it stands alone.

It reads no text of the user's, so one static model serves all studies.
"""

import json
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from tokenizers import Tokenizer, normalizers

from carbonbench.backbones.encoders.text_encoder import TextEncoder
from carbonbench.backbones.static.model import TOKENIZER, WEIGHTS
from carbonbench.core.errors import UserError

# Both were chosen on dev rows with MiniLM, by benchmarks/static_embeddings.py.
WIDTH = 256
SMOOTHING = 5e-5  # a token this frequent weighs half as much as a rare one
_TOKENS_A_PASS = 768


def distil(encoder: TextEncoder, folder: Path) -> None:
    """Writes a model in model2vec's format."""
    tokenizer = _tokenizer(encoder)
    states = _token_states(encoder, max(tokenizer.get_vocab().values()) + 1)
    vectors = _principal_components(states) * _rarity(len(states))[:, None]
    encoder.ledger.count(flops=2 * states.size * (states.shape[1] + vectors.shape[1]))
    save_file({"embeddings": vectors.astype(np.float16)}, folder / WEIGHTS)
    tokenizer.save(str(folder / TOKENIZER), pretty=False)
    config = {"model_type": "model2vec", "normalize": True, "max_length": None}
    (folder / "config.json").write_text(json.dumps(config))


def _tokenizer(encoder: TextEncoder) -> Tokenizer:
    if not encoder.tokenizer.is_fast:
        raise UserError(
            f"'{encoder.name}' needs a tokenizer written in Python, which cannot be exported.",
            "Use `runtime: torch`, or choose another encoder.",
        )
    tokenizer = Tokenizer.from_str(encoder.tokenizer.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if encoder.recipe.lower_case:
        steps = [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


@torch.no_grad()
def _token_states(encoder: TextEncoder, count: int) -> np.ndarray:
    """Each token stands between what the encoder puts around any text, such as its prefix."""
    one, other = (list(text.ids) for text in encoder.prepare(["a", "the"]))
    before = _shared_start(one, other)
    after = _shared_start(one[len(before) :][::-1], other[len(before) :][::-1])[::-1]
    size = max(_TOKENS_A_PASS // (len(before) + 1 + len(after)), 1)
    found = []
    for first in range(0, count, size):
        texts = [[*before, token, *after] for token in range(count)[first : first + size]]
        found.append(encoder.states(texts)[:, len(before)].float().numpy().copy())
    return np.concatenate(found)


def _shared_start(one: list[int], other: list[int]) -> list[int]:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return [token for token, _ in pairs]


def _principal_components(states: np.ndarray) -> np.ndarray:
    states -= states.mean(axis=0, dtype=np.float64)
    _, axes = np.linalg.eigh((states.T @ states).astype(np.float64))
    return states @ axes[:, ::-1][:, :WIDTH].astype(np.float32)


def _rarity(count: int) -> np.ndarray:
    """Smooth inverse frequency. A vocabulary lists frequent tokens first, so Zipf's law serves."""
    frequencies = 1 / np.arange(2, count + 2, dtype=np.float32)
    return SMOOTHING / (SMOOTHING + frequencies / frequencies.sum())
