"""An index's recall against its latency, by the effort that a search may spend."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from carbonbench.results.manifest import RecallPoint
from carbonbench.retrieval.index import Index
from carbonbench.retrieval.settings import IndexSettings

NEIGHBOURS, BATCHES, KEYS_A_BATCH, WAYS = 10, 10, 20, 5
PROBES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
TIMINGS = 3  # of which the quickest counts

Batch = tuple[np.ndarray, list[range] | None]  # the rows that serve as keys, and those searched


def recall_curve(
    index: Index, vectors: np.ndarray, classes: Sequence[range], seed: int
) -> Iterator[RecallPoint]:
    """The keys are rows of the memory, and none counts as its own neighbour.

    A labelled memory is searched within an episode's classes, which is another task for an index.
    """
    if len(vectors) < 2:
        return
    rng, exact = np.random.default_rng(seed), Index.build(vectors, IndexSettings())
    scopes: dict[str, list[Batch]] = {
        "all rows": [(rng.integers(len(vectors), size=KEYS_A_BATCH), None) for _ in range(BATCHES)]
    }
    if len(classes) > WAYS:
        scopes[f"{WAYS} classes"] = [_episode(classes, rng) for _ in range(BATCHES)]
    ladder: list[int | None] = [None]
    if index.settings.index != "flat":
        ladder = [*sorted({min(probes, index.most_probes) for probes in PROBES})]
    for scope, batches in scopes.items():
        truth = [near for batch in batches for near in _neighbours(exact, vectors, batch, None)[0]]
        for probes in ladder:
            runs = [_neighbours(index, vectors, batch, probes) for batch in batches]
            found = [near for neighbours, _ in runs for near in neighbours]
            right = sum(len(a & b) for a, b in zip(found, truth, strict=True))
            yield RecallPoint(
                searched=scope,
                probes=probes,
                recall=right / sum(map(len, truth)),
                seconds_per_key=sum(seconds for _, seconds in runs) / len(found),
            )


def _episode(classes: Sequence[range], rng: np.random.Generator) -> Batch:
    within = [classes[at] for at in rng.choice(len(classes), WAYS, replace=False)]
    keys = [rng.integers(rows.start, rows.stop, KEYS_A_BATCH // WAYS) for rows in within]
    return np.concatenate(keys), within


def _neighbours(
    index: Index, vectors: np.ndarray, batch: Batch, probes: int | None
) -> tuple[list[set[int]], float]:
    own, within = batch
    keys, seconds = vectors[own], []
    for _ in range(TIMINGS):
        began = time.perf_counter()
        hits = index.search(keys, NEIGHBOURS + 1, probes, within)
        seconds.append(time.perf_counter() - began)
    others = (row[(row >= 0) & (row != key)] for key, row in zip(own, hits.rows, strict=True))
    return [set(row[:NEIGHBOURS].tolist()) for row in others], min(seconds)
