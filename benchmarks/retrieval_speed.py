"""Greedy log-det against recomputing determinants, and retrieval against FAISS's own search."""

import argparse
import sys
import time
from functools import partial

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from carbonbench.core.episode import class_key
from carbonbench.core.types import Support
from carbonbench.metering.ledger import Ledger
from carbonbench.retrieval.corpus import Corpus
from carbonbench.retrieval.index import DEFAULT_PROBES, Index
from carbonbench.retrieval.memory import Memory
from carbonbench.retrieval.pool import SURPLUS
from carbonbench.retrieval.selection import greedy
from carbonbench.retrieval.selectors import Candidates, LogDet
from carbonbench.retrieval.settings import MemorySettings, Request

LEAST_SPEED_UP, MOST_ADDED = 20, 0.10
WAYS, SHOTS, CLASSES, WIDTH = 5, 5, 100, 64
REQUEST = Request(retrieved=32, pool=200)
rng = np.random.default_rng(0)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def quickest(calls, rounds):
    """CPU seconds of each call. They take turns, so that a drift favours none."""
    seconds = np.empty((rounds, len(calls)))
    for turn, (place, call) in ((t, c) for t in range(rounds) for c in enumerate(calls)):
        began = time.process_time()
        call()
        seconds[turn, place] = time.process_time() - began
    return seconds.min(axis=0)


def recomputed(pool, support, count):
    """Every determinant anew, in its cheapest form: batched, on the small Gram matrix."""
    chosen, own = [], 1 + (pool**2).sum(axis=1)
    for _ in range(count):
        z = np.concatenate([support, pool[chosen]])
        grams = np.empty((len(pool), len(z) + 1, len(z) + 1))
        grams[:, :-1, :-1] = np.eye(len(z)) + z @ z.T
        grams[:, -1, :-1] = grams[:, :-1, -1] = pool @ z.T
        grams[:, -1, -1] = own
        values = np.linalg.slogdet(grams)[1]
        values[chosen] = -np.inf
        chosen.append(int(values.argmax()))
    return chosen


def selection():
    pool, support = (unit(rng.normal(size=(rows, 384))) for rows in (1000, WAYS * SHOTS))
    candidates = Candidates(pool, support, np.zeros(1000), np.zeros(1000, int), 1.0, 0)
    calls = [lambda: greedy(LogDet(candidates), 32), lambda: recomputed(pool, support, 32)]
    assert calls[0]() == calls[1](), "they choose other candidates"
    ours, theirs = quickest(calls, 3)
    print(
        f"32 of 1,000: {1000 * ours:.1f} ms, and {1000 * theirs:.0f} ms recomputing determinants: "
        f"{theirs / ours:.0f}x (at least {LEAST_SPEED_UP}x)"
    )
    return theirs / ours >= LEAST_SPEED_UP


def clustered(centres, each):
    noise = rng.standard_normal((len(centres) * each, WIDTH), np.float32)
    return unit(noise + np.repeat(centres, each, axis=0))


def search(rows, indexes):
    centres, names = (
        rng.standard_normal((CLASSES, WIDTH), np.float32),
        list(map(str, range(CLASSES))),
    )
    vectors, keys = clustered(centres, rows // CLASSES), clustered(centres[:WAYS], SHOTS)
    texts, starts = list(map(str, range(len(vectors)))), np.arange(CLASSES + 1) * (rows // CLASSES)
    shelf = Corpus(texts, texts, [None] * len(texts), names, starts, np.empty(0), np.zeros(1))
    labels, classes = np.repeat(range(WAYS), SHOTS).tolist(), names[:WAYS]
    support = Support(texts[: len(keys)], labels, classes, class_keys=list(map(class_key, classes)))
    bitmap = np.packbits(np.arange(len(vectors)) < starts[WAYS], bitorder="little")
    met = []
    for name in indexes:
        index = Index.build(vectors, MemorySettings(kind="labelled", index=name).built)
        bare = index._index  # the very same, since where a copy lies in memory moves its time
        for kind in ("unlabelled", "labelled"):
            settings, ledger = MemorySettings(kind=kind, index=name), Ledger()
            memory = Memory(settings, shelf, index, None, "classification", ledger)
            # FAISS is given the same task: a labelled memory is searched within five classes.
            only = {"sel": faiss.IDSelectorBitmap(bitmap)} if kind == "labelled" else {}
            parameters = {
                "flat": faiss.SearchParameters(**only),
                "hnsw": faiss.SearchParametersHNSW(efSearch=DEFAULT_PROBES["hnsw"], **only),
                "ivfpq": faiss.SearchParametersIVF(nprobe=DEFAULT_PROBES["ivfpq"], **only),
            }[name]

            def retrieve(memory=memory):
                assert len(memory.retrieve(support, REQUEST, 0, None, keys).inputs) == 32

            # The plain search asks for the pool's size. Ours may ask for fewer, so both are timed.
            depth = REQUEST.pool if name == "flat" else SURPLUS * REQUEST.pool // len(keys)
            searches = [
                partial(bare.search, keys, k, params=parameters) for k in (REQUEST.pool, depth)
            ]
            with ledger.phase("adapt"):
                ours, theirs, same = quickest([retrieve, *searches], 10 if name == "flat" else 100)
            met.append(ours / theirs - 1 <= MOST_ADDED)
            print(
                f"{len(vectors):,} vectors, {name}, {kind}: {1000 * ours:.2f} ms, and FAISS "
                f"alone {1000 * theirs:.2f} ms: {ours / theirs - 1:+.1%} (at most "
                f"{MOST_ADDED:.0%}). At our depth, {1000 * same:.2f} ms: {ours / same - 1:+.1%}"
            )
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--indexes", nargs="*", choices=DEFAULT_PROBES, default=["flat", "ivfpq"])
    arguments = parser.parse_args()
    with threadpool_limits(1):
        sys.exit(not all([selection(), search(arguments.rows, arguments.indexes)]))
