"""Compares settings of the meta-learned methods, inside dev: no test example is read.

    python benchmarks/meta_settings.py omniglot maml '{lr: 0.3, meta_train: {episodes: 500}}' ...

Each set of knobs is trained on some of the dev classes, and scored on the other dev classes.
"""

import sys
import time
from collections.abc import Callable
from statistics import fmean, stdev
from typing import Any

from in_process import ENCODER, prepared
from ruamel.yaml import YAML

from carbonbench import Queries
from carbonbench.core import media
from carbonbench.core.seeding import seed_global_generators
from carbonbench.data.items import Item
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.dev import Dev
from carbonbench.episodes.settings import Sampling
from carbonbench.methods.registry import BUILT_IN, load_method
from carbonbench.methods.simpleshot import SimpleShot
from carbonbench.study.training import dev_sampling

TASK = Sampling(ways=5, shots=1, queries=3)
SCORED_EPISODES = 200
# The five dev alphabets of config/studies/omniglot.yaml.
TRAINED, SCORED = ("Greek", "Korean", "Latin"), ("Balinese", "Early_Aramaic")

Halves = tuple[list[Item], list[Item], Callable[[Any], Any], str]


def omniglot() -> Halves:
    data = load(Dataset(path="omniglot", domain="alphabet", domains=TRAINED + SCORED))
    items = Splitter(Split(dev=0)).pools(data.examples)["test"]
    trained, scored = (
        [item._replace(domain="") for item in items if item.domain in alphabets]
        for alphabets in (TRAINED, SCORED)
    )
    return trained, scored, lambda given: media.as_seen(given, data.read(given)), "conv4-28"


def banking77() -> Halves:
    examples = load(Dataset(path="banking77")).examples
    items = Splitter(Split(dev=0.5), "cross_label").pools(examples)["dev"]
    items = items[::3]
    # Embedded once for all settings. The head is the same over `identity`.
    rows = prepared(SimpleShot, ENCODER).backbone.embed([item.input for item in items])
    items = [item._replace(input=tuple(row)) for item, row in zip(items, rows, strict=True)]
    scored = set(sorted({item.label for item in items})[::3])
    halves = ([i for i in items if (i.label in scored) == side] for side in (False, True))
    return next(halves), next(halves), lambda row: row, "identity"


def compare(halves: Halves, name: str, knobs: dict[str, Any]) -> None:
    """A list of `steps` is scored from one training."""
    trained, scored, read, backbone = halves
    swept = [{"steps": steps} for steps in knobs.pop("steps", [])] or [{}]
    method: Any = prepared(load_method(BUILT_IN[name]).cls, backbone, **knobs)
    use = method.dev_use(method.knobs)
    shape = {"sampling": dev_sampling(use, TASK), "episodes": use.episodes}
    seed_global_generators(0)
    began = time.process_time()
    method.load_artefact(method.prepare(Dev(trained, read, "classification", 0, **shape)))
    seconds = time.process_time() - began
    held_out = Dev(scored, read, "classification", 0, sampling=TASK, episodes=SCORED_EPISODES)
    for change in swept:
        method.knobs = method.knobs.model_copy(update=change)
        found = [accuracy(method, *held_out.episode(index)) for index in range(SCORED_EPISODES)]
        error = stdev(found) / len(found) ** 0.5
        print(
            f"{name} {knobs | change}: {fmean(found):.3f} +/- {error:.3f}, {seconds:.0f} s",
            flush=True,
        )


def accuracy(method: Any, support: Any, queries: Any) -> float:
    predicted = method.evaluate(Queries(queries.inputs), method.adapt(support, 0), 0).labels
    return fmean(a == b for a, b in zip(predicted, queries.labels, strict=True))


if __name__ == "__main__":
    data_set, *rest = sys.argv[1:]
    halves = {"omniglot": omniglot, "banking77": banking77}[data_set]()
    for name, knobs in zip(rest[::2], rest[1::2], strict=True):
        compare(halves, name, YAML(typ="safe").load(knobs))
