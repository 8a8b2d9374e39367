"""Keys that are moved on purpose: at random, or by an adversary. All are of unit length."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from carbonbench.retrieval.corpus import Corpus

if TYPE_CHECKING:
    from carbonbench.retrieval.index import Index

NEIGHBOURS = 10  # the rows that an adversary moves a key from, and those that it moves it towards


def noisy(keys: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """The noise has a length of about `size`."""
    noise = rng.standard_normal(keys.shape, np.float32)
    return _moved(keys, noise * (size / keys.shape[1] ** 0.5))


def attacked(
    keys: np.ndarray,
    size: float,
    index: "Index",
    corpus: Corpus,
    reach: Sequence[range],
    asked: Collection[int],
) -> np.ndarray:
    """One step of that length, up the gradient of a key's cosine to decoys less that to its rows.

    The adversary knows the true class of each run of rows that the search can `reach`. Its decoys
    are the nearest rows outside the `asked` classes, or else outside that of the key's nearest row.
    Without another class, the key only moves from its rows.
    """
    runs = {int(corpus.class_of(np.array(rows.start))): rows for rows in reach if rows}
    gradients = np.zeros_like(keys)

    def nearest(key: np.ndarray, avoided: Collection[int]) -> np.ndarray:
        within = [rows for own, rows in runs.items() if own not in avoided]
        found = index.search(key[None], NEIGHBOURS, None, within).rows[0] if within else []
        return np.array([row for row in found if row >= 0], np.int64)

    for key, gradient in zip(keys, gradients, strict=True):
        if not len(rows := nearest(key, ())):
            continue
        own = int(corpus.class_of(rows[0]))
        decoys = nearest(key, {own, *asked} if runs.keys() - {own, *asked} else {own})
        gradient -= index.vectors(rows).mean(axis=0)
        gradient += index.vectors(decoys).mean(axis=0) if len(decoys) else 0
        gradient -= (gradient @ key) * key  # a move along the key changes no cosine
    lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
    return _moved(keys, size * gradients / np.maximum(lengths, 1e-6))


def _moved(keys: np.ndarray, steps: np.ndarray) -> np.ndarray:
    keys = keys + steps
    return keys / np.maximum(np.linalg.norm(keys, axis=1, keepdims=True), 1e-12)
