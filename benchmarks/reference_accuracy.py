"""Class-mean accuracy on real data, beside figures that were measured independently.

It uses the product's readers, sampler, backbones and `simpleshot`. Each example is embedded once,
so it says nothing about cost. It exits with 1 if a row is further than TOLERANCE from its figure.
"""

import argparse
import random
import sys
from collections.abc import Callable
from functools import cache
from itertools import groupby, islice
from statistics import fmean, quantiles, stdev
from typing import Any, NamedTuple

import numpy as np
from in_process import ENCODER, prepared, run

from carbonbench.core import media
from carbonbench.core.inputs import Media
from carbonbench.data.examples import Data, Example
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling
from carbonbench.methods.simpleshot import SimpleShot

TOLERANCE = 0.03  # the figures have two digits, and a sampling error of their own
CHUNK, POOLS = 64, 100


class Row(NamedTuple):
    title: str
    dataset: Dataset
    backbone: str
    expected: dict[int, float]  # by shots
    with_padding: bool = False
    first: int | None = None  # how many of each class to keep, by file name


VEGETABLES = Dataset(path="grocery_store", domains=["Vegetables"])
ESC10, WHISPER = Dataset(path="esc10"), "openai/whisper-tiny"
ROWS = [
    Row("Banking77", Dataset(path="banking77"), ENCODER, {1: 0.87, 2: 0.93, 3: 0.94}),
    Row("CLINC150, across domains", Dataset(path="clinc150"), ENCODER, {1: 0.95, 5: 0.99}),
    Row(
        "CLINC150, within a domain",
        Dataset(path="clinc150", domain="domain"),
        ENCODER,
        {1: 0.86, 5: 0.95},
    ),
    Row("Grocery Store, vegetables", VEGETABLES, "facebook/dinov2-small", {3: 0.95}),
    # These figures are from plain transformers and NumPy, on the same clips. On so small a pool,
    # the choice of clips matters far more than TOLERANCE: see the rows of 8 clips a class.
    Row("ESC-10", ESC10, WHISPER, {3: 0.73}),
    Row("ESC-10, pooling the padding too", ESC10, WHISPER, {3: 0.65}, True),
    Row("ESC-10, first 8 clips a class", ESC10, WHISPER, {3: 0.80}, first=8),
    Row("ESC-10, first 8, pooling the padding too", ESC10, WHISPER, {3: 0.75}, True, 8),
]


@cache
def vectors(backbone: str, with_padding: bool) -> dict[Any, np.ndarray]:
    """The embeddings so far, by stored input."""
    return {}


def pooling_padding(whisper: Any) -> Callable[[list[Any]], np.ndarray]:
    """The recipe that the product avoids."""

    def embed(sounds: list[Any]) -> np.ndarray:
        clips = whisper.prepare(sounds)
        padded = [[w._replace(frames=w.padded_frames) for w in clip] for clip in clips]
        return whisper.features(padded).numpy()

    return embed


@cache
def loaded(dataset: str, backbone: str) -> tuple[Data, Any, Any]:
    method = prepared(SimpleShot, backbone)
    return load(Dataset.model_validate_json(dataset)), method, method.backbone.embed


def first_of_each_class(data: Data, count: int, seed: int | None) -> list[Example]:
    """By file name or, with a seed, at random."""
    ordered = sorted(data.examples, key=lambda e: str(data.sources[e.input.content]))
    if seed is not None:
        random.Random(seed).shuffle(ordered)
    ordered.sort(key=lambda e: e.label)
    return [e for _, same in groupby(ordered, lambda e: e.label) for e in islice(same, count)]


def accuracies(row: Row, count: int, seed: int | None = None) -> dict[int, list[float]]:
    data, method, embed = loaded(row.dataset.model_dump_json(), row.backbone)
    examples = first_of_each_class(data, row.first, seed) if row.first else data.examples
    # Nothing is tuned here, so every example may be drawn.
    pool = Splitter(Split(dev=0)).pools(examples)["test"]
    samplers = {k: Sampler(pool, Sampling(ways=5, shots=k, queries=5), 0) for k in row.expected}
    drawn = {k: [*map(sampler.draw, range(count))] for k, sampler in samplers.items()}

    known = vectors(row.backbone, row.with_padding)
    used = (x.input for each in drawn.values() for e in each for x in e.support + e.queries)
    new = [stored for stored in dict.fromkeys(used) if stored not in known]
    embed = pooling_padding(method.backbone) if row.with_padding else embed
    for start in range(0, len(new), CHUNK):
        chunk = new[start : start + CHUNK]
        seen = [media.as_seen(x, data.read(x)) if isinstance(x, Media) else x for x in chunk]
        known.update(zip(chunk, embed(seen), strict=True))

    method.backbone.embed = lambda inputs, unit: np.stack([known[stored] for stored in inputs])
    return {
        k: [fmean(np.equal(run(method, e).labels, e.truth)) for e in episodes]
        for k, episodes in drawn.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--only", default="", help="rows whose title holds this text")
    options = parser.parse_args()
    print("| Data | Backbone | Shots | Accuracy | Expected |\n| --- | --- | --- | --- | --- |")
    worst = 0.0
    for row in (row for row in ROWS if options.only in row.title):
        for shots, values in accuracies(row, options.episodes).items():
            mean, margin = fmean(values), 1.96 * stdev(values) / len(values) ** 0.5
            model, expected = row.backbone.partition("/")[2], row.expected[shots]
            cells = row.title, model, shots, f"{mean:.3f} ± {margin:.3f}", expected
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            worst = max(worst, abs(mean - expected))
        if row.first:
            means = [fmean(accuracies(row, 100, seed)[3]) for seed in range(POOLS)]
            low, *_, high = quantiles(means, n=40)
            print(f"| as many at random: 95% of {POOLS} pools | | 3 | {low:.2f} to {high:.2f} | |")
    sys.exit(int(worst > TOLERANCE))


if __name__ == "__main__":
    main()
