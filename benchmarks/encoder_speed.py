"""CPU time of image and audio encoders beside plain transformers.

Each pair runs in turns on one thread, and each figure is the least of its repeats.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from in_process import prepared
from PIL import Image

from carbonbench.core.inputs import Audio
from carbonbench.methods.simpleshot import SimpleShot

REPEATS = 3
IMAGE_MODELS = ("facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50")
AUDIO_MODELS = ("openai/whisper-tiny", "facebook/wav2vec2-base-960h")


def least_seconds(*works: Callable[[], Any]) -> np.ndarray:
    def seconds(work: Callable[[], Any]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    return np.min([[seconds(work) for work in works] for _ in range(REPEATS)], axis=0)


def plain(name: str) -> Callable[[list[Any]], Any]:
    """One batch through the model's own processor and forward pass."""
    model = transformers.AutoModel.from_pretrained(name).requires_grad_(False)
    if name in IMAGE_MODELS:
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        return lambda images: model(**processor(images, return_tensors="pt"))
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    encoder = model.encoder if model.config.model_type == "whisper" else model
    return lambda clips: encoder(
        **extractor([clip.samples for clip in clips], sampling_rate=16000, return_tensors="pt")
    )


def beside_plain() -> None:
    generator = np.random.default_rng(0)
    images = [*map(Image.fromarray, generator.integers(0, 256, (5, 348, 348, 3), np.uint8))]
    clips = [Audio(samples, 16000) for samples in generator.random((2, 80000), np.float32) - 0.5]
    print("| Backbone | GFLOPs | Plain | CarbonBench | Ratio |\n| --- | --- | --- | --- | --- |")
    for name in IMAGE_MODELS + AUDIO_MODELS:
        inputs = images if name in IMAGE_MODELS else clips
        backbone = prepared(SimpleShot, name).backbone
        with backbone.ledger.phase("infer"):
            backbone.embed(inputs[:1])
        works = partial(plain(name), inputs), partial(backbone.embed, inputs)
        with torch.no_grad():
            theirs, ours = least_seconds(*works) / len(inputs)
        gflops = backbone.ledger.read()["flops_infer"] / 1e9
        print(f"| `{name}` | {gflops:.1f} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.2f} |")


if __name__ == "__main__":
    beside_plain()
