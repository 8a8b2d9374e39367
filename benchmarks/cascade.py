"""What a cascade saves and loses against its last stage alone, on 20-class intent tables.

    python benchmarks/cascade.py [minilm] [mpnet] [tables] [episodes] [useless] [--vectors FOLDER]

- `minilm`, `mpnet`: CPU time for one text a request, on one thread, with that encoder on torch as
  the last stage. Tables come from the makers' training rows, and queries from their test rows.
- `tables`: how often the loss exceeds the tolerance, where held-out rows set the thresholds.
- `episodes`: the same for 5-way 5-shot episodes, where dev episodes set them.
- `useless`: what a first stage that knows nothing adds to the cost.

The FOLDER's .npz files hold MiniLM's `vectors` of each `text`, which saves embedding them.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from in_process import ENCODER, prepared
from intent_draws import INTENT_SETS, Draw, KnownVectors, draw, on, texts_by_intent
from scipy.stats import binom

from carbonbench import Method, Support
from carbonbench.backbones import registry
from carbonbench.backbones.runtimes import on_runtime
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core.types import ANSWERED_BY
from carbonbench.data.items import Item
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.episodes.dev import Dev
from carbonbench.episodes.settings import Sampling
from carbonbench.harness.launching.preparation import fetch_derived
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.blend import Blend
from carbonbench.methods.cascade import DEV_EPISODES, Cascade
from carbonbench.methods.common.members import AdaptedMethod
from carbonbench.methods.kernel_ridge import KernelRidge
from carbonbench.methods.simpleshot import SimpleShot

MPNET = "sentence-transformers/all-mpnet-base-v2"
SIZES, TOLERANCE, SEED = [25] * 20, 0.01, 1000  # The design was chosen on seeds below 10.
MOST_LOST, ERROR_RATE = 0.005, 0.05
TIMED_ALONE = 100  # of a table's queries
MOST_ADDED = {"adapting": 1.25, "predicting": 1.1}  # by a useless stage
Verdicts = Iterator[bool]


class Vectors(KnownVectors):
    """With what a cascade asks of a frozen backbone."""

    spec = BackboneSpec(ENCODER, "text_encoder", {}, {"embed": 1}, uses_torch=False)
    runtime, ledger = Runtime(), Ledger()

    def begin_episode(self, support: Support) -> None:
        pass


class Scrambled(KernelRidge):
    """N-grams that learn from shuffled labels: as dear as the useful ones, and no use."""

    def adapt(self, support: Support, seed: int) -> Any:
        labels = np.random.default_rng(seed).permutation(support.labels).tolist()
        return super().adapt(replace(support, labels=labels), seed)


def cascade_of(*stages: Method) -> Cascade:
    names = [str(at) for at in range(len(stages))]
    cascade: Any = on(None, Cascade, stages=names, tolerance=TOLERANCE)
    cascade.take(stages)
    return cascade


def on_int8(stage: Method) -> Method:
    fetch_derived(spec := on_runtime(stage.backbone.spec, "int8"))
    own = copy.copy(stage)
    own.backbone = registry.load(spec, Runtime(), stage.backbone.ledger)
    return own


@cache
def test_rows(name: str) -> list[tuple[str, str]]:
    return [(str(e.input), e.label) for e in load(Dataset(path=name)).examples if e.part == "test"]


def with_test_rows(name: str, seed: int) -> Draw:
    support = draw(name, SIZES, seed).support
    rows = [(text, label) for text, label in test_rows(name) if label in support.classes]
    texts, labels = zip(*np.random.default_rng(seed).permutation(rows).tolist(), strict=True)
    return Draw(support, list(texts), np.array(list(map(support.classes.index, labels))))


def cpu_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.process_time()
    found = work()
    return time.process_time() - began, found


def one_by_one(
    fit: AdaptedMethod, other: AdaptedMethod, case: Draw
) -> tuple[float, float, list[Any]]:
    """The seconds a prediction of each, which take turns, and the first one's predictions."""
    own, theirs = [], []
    for at, text in enumerate(case.queries):
        own.append(cpu_seconds(partial(fit.predict, [text], case.support, 0)))
        if at % (len(case.queries) // TIMED_ALONE or 1) == 0:
            theirs.append(cpu_seconds(partial(other.predict, [text], case.support, 0))[0])
    seconds, given = zip(*own, strict=True)
    return float(np.mean(seconds)), float(np.mean(theirs)), list(given)


def timed(title: str, stages: Sequence[Method], tables: int, floor: float) -> Verdicts:
    print(f"\n{title}\nTable        Each stage's share     ms   ms alone  Accuracy  Alone")
    rows = []
    for name, seed in product(INTENT_SETS, range(SEED, SEED + tables)):
        case = with_test_rows(name, seed)
        fit = AdaptedMethod.fit(cascade_of(*stages), case.support, 0)
        last = fit.state.stages[-1].adapted
        alone = np.array(last.predict(case.queries, case.support, 0).labels)
        each, each_alone, given = one_by_one(fit, last, case)
        right = np.array([own.labels[0] for own in given]) == case.truth
        places = [own.artefacts[ANSWERED_BY][0] for own in given]
        shares = " ".join(f"{places.count(at) / len(places):4.0%}" for at in range(len(stages)))
        rows.append(
            row := (1000 * each, 1000 * each_alone, right.mean(), (alone == case.truth).mean())
        )
        print(f"{name:12} {shares:18} " + "{:6.2f} {:10.2f} {:9.4f} {:7.4f}".format(*row))
    each, each_alone, accuracy, accuracy_alone = np.mean(rows, axis=0)
    lost = accuracy_alone - accuracy
    print(f"{each_alone / each:.1f} times less time (floor {floor}), {100 * lost:.2f} points lost")
    yield each_alone / each >= floor and lost <= MOST_LOST


def minilm(options: argparse.Namespace) -> Verdicts:
    stages = prepared(KernelRidge, "tfidf"), prepared(Blend, ENCODER)
    yield from timed("N-grams, then MiniLM on torch", stages, options.draws or 3, 2)


def mpnet(options: argparse.Namespace) -> Verdicts:
    small = on_int8(prepared(Blend, ENCODER))
    stages = prepared(KernelRidge, "tfidf"), small, prepared(Blend, MPNET)
    yield from timed("N-grams, int8 MiniLM, then mpnet on torch", stages, options.draws or 1, 6)


def unmetered(options: argparse.Namespace, last: type[Method]) -> tuple[Method, Method]:
    ngrams = prepared(KernelRidge, "tfidf")
    ngrams.backbone.stop_metering()
    return ngrams, on(Vectors(options.vectors), last)


def outcomes(cascade: Cascade, case: Draw) -> np.ndarray:
    """For each query: whether the first stage answered, the loss, and the harm."""
    fit = AdaptedMethod.fit(cascade, case.support, 0)
    given, alone = (
        own.predict(case.queries, case.support, 0) for own in (fit, fit.state.stages[-1].adapted)
    )
    right, right_alone = (np.array(own.labels) == case.truth for own in (given, alone))
    is_early = np.array((given.artefacts or {})[ANSWERED_BY]) == 0
    return np.column_stack([is_early, 1.0 * right_alone - right, right_alone & ~right])


def held_to_the_tolerance(title: str, means: list[np.ndarray]) -> Verdicts:
    shares, lost, harmed = np.transpose(means)
    over, most = (lost > TOLERANCE).sum(), binom.ppf(0.975, len(means), ERROR_RATE)
    print(
        f"\n{title}: n-grams answer {shares.mean():.0%}, and {100 * lost.mean():.2f} points are "
        f"lost. The loss exceeds {TOLERANCE} in {over} of {len(means)} (at most {most:.0f} may), "
        f"and the share of harmed queries in {(harmed > TOLERANCE).sum()}."
    )
    yield over <= most


def tables(options: argparse.Namespace) -> Verdicts:
    cascade, means = cascade_of(*unmetered(options, Blend)), []
    for at in range(options.draws or 200):
        case = draw(INTENT_SETS[at % 3], SIZES, SEED + at, queries=50)
        means.append(outcomes(cascade, case).mean(axis=0))
    yield from held_to_the_tolerance("Tables", means)


def episodes(options: argparse.Namespace) -> Verdicts:
    """Each study has a dev split of its own, and is judged on 80 episodes of the other rows."""
    stages, means = unmetered(options, SimpleShot), []
    for at in range(options.draws or 12):
        rng, pool = np.random.default_rng(SEED + at), texts_by_intent(INTENT_SETS[at % 3])
        rows = [(text, name) for name, texts in pool.items() for text in texts]
        items = [Item(str(row), text, name, "", row) for row, (text, name) in enumerate(rows)]
        is_dev = rng.random(len(items)) < 0.3
        dev, test = (
            Dev(
                [item for item, own in zip(items, side, strict=True) if own],
                str,
                "classification",
                SEED + at,
                sampling=Sampling(ways=5, shots=5, queries=5, small_classes="skip"),
                episodes=DEV_EPISODES,
            )
            for side in (is_dev, ~is_dev)
        )
        cascade = cascade_of(*stages)
        cascade.load_artefact(cascade.prepare(dev))
        cases = (Draw(s, q.inputs, np.array(q.labels)) for s, q in map(test.episode, range(80)))
        means.append(np.vstack([outcomes(cascade, case) for case in cases]).mean(axis=0))
    yield from held_to_the_tolerance("Studies of 5-way 5-shot episodes", means)


def useless(options: argparse.Namespace) -> Verdicts:
    last, spent = prepared(Blend, ENCODER), []
    cascade = cascade_of(prepared(Scrambled, "tfidf"), last)
    AdaptedMethod.fit(cascade, draw(INTENT_SETS[0], SIZES, 0).support, 0)  # a warm-up
    for name in INTENT_SETS:
        case = draw(name, SIZES, SEED, queries=TIMED_ALONE // len(SIZES))
        (own, fit), (alone, other) = (
            cpu_seconds(partial(AdaptedMethod.fit, method, case.support, 0))
            for method in (cascade, last)
        )
        spent.append([own, alone, *one_by_one(fit, other, case)[:2]])
    print()
    for (phase, most), (own, alone) in zip(
        MOST_ADDED.items(), np.sum(spent, axis=0).reshape(2, 2), strict=True
    ):
        print(
            f"A useless first stage makes {phase} {own / alone:.2f} times as dear (at most {most})"
        )
        yield own / alone <= most


PARTS = {part.__name__: part for part in (minilm, mpnet, tables, episodes, useless)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--vectors", type=Path)
    parser.add_argument("--draws", type=int, help="tables or studies; where timed, of each set")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"There is no part {min(unknown)!r}.")
    verdicts = [own for name in options.parts or PARTS for own in PARTS[name](options)]
    print(f"\n{time.process_time():.0f} CPU-seconds")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
