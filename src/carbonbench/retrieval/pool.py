"""The rows that an episode chooses from: found by a search, or drawn at random."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from carbonbench.retrieval.index import Index

# A first search allows for this many keys to find the same rows.
SURPLUS = 8


def search_pool(
    index: "Index", keys: np.ndarray, size: int, probes: int | None, within: Sequence[range] | None
) -> tuple[np.ndarray, int]:
    """Each key's nearest row, then each key's second, until there are `size`; and the FLOPs."""
    # An approximate index is quicker for fewer neighbours, which usually fill the pool.
    shallow, flops = SURPLUS * math.ceil(size / len(keys)), 0
    is_quicker = shallow < size and index.settings.index != "flat"
    for depth in (shallow, size) if is_quicker else (size,):
        hits = index.search(keys, depth, probes, within)
        pool, flops = _rank_by_rank(hits.rows, size), flops + hits.flops
        if len(pool) == size or (hits.rows[:, -1] < 0).all():
            break
    return pool, flops


def sample_rows(runs: Sequence[range], count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` rows, uniformly and without replacement."""
    ends = np.cumsum([0, *map(len, runs)])
    drawn = rng.choice(ends[-1], min(count, ends[-1]), replace=False)
    run = ends.searchsorted(drawn, side="right") - 1
    return np.array([rows.start for rows in runs], np.int64)[run] + drawn - ends[run]


def _rank_by_rank(neighbours: np.ndarray, size: int) -> np.ndarray:
    """The first `size` distinct rows."""
    pool: dict[int, None] = {}
    at_once = size // len(neighbours) + 2
    for rank in range(0, neighbours.shape[1], at_once):
        pool.update(dict.fromkeys(neighbours[:, rank : rank + at_once].ravel("F").tolist()))
        pool.pop(-1, None)  # FAISS's mark for "none found" would index the last row
        if len(pool) >= size:
            break
    return np.array(list(pool)[:size], np.int64)
