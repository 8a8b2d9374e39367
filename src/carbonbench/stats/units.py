"""The statistical unit: the order of episodes, and their pooling across tasks."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from carbonbench.stats.means import Mean
from carbonbench.stats.rules import rule_of_sum

# 2^64 over the golden ratio.
FIBONACCI_HASH = np.uint64(0x9E3779B97F4A7C15)
RUN_LENGTH = 16


def natural_key(name: object) -> tuple[list[str | int], str]:
    """Sorts `steps=2` before `steps=10`."""
    parts = re.split(r"([0-9]{1,30})", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def episode_order(ids: Sequence[Hashable], anytime: bool = False) -> np.ndarray:
    """Positions that sort `ids` by a fixed hash, as betting is misled by a log sorted by domain.

    A fixed order that is uneven at some size is so in every study of that size. So each run of
    neighbouring ids is spread evenly, and is shuffled by the hash of its squared ranks: with
    unsquared ones, domains that take turns in cycles of 8, 13 or 21 would stay in bunches.
    A confidence sequence must instead meet the episodes in the order in which they were added.
    """
    keys = [natural_key(episode) for episode in ids]
    ascending = np.array(sorted(range(len(ids)), key=keys.__getitem__), dtype=int)
    if anytime:
        return ascending
    hashes = np.arange(1, len(ids) + 1, dtype=np.uint64) ** 2 * FIBONACCI_HASH
    runs = np.array_split(hashes, max(1, round(len(ids) / RUN_LENGTH)))
    places = np.concatenate([(run.argsort().argsort() + 0.5) / len(run) for run in runs])
    return ascending[np.lexsort((hashes, places))]


@dataclass(frozen=True)
class PooledUnits:
    """Independent units, each with at least one episode of every task."""

    units: list[np.ndarray]  # for each task, the unit of each of its episodes, or -1
    size: int

    @classmethod
    def of(
        cls, ids_by_task: Sequence[Sequence[Hashable]], anytime: bool = False, raced: bool = False
    ) -> "PooledUnits":
        """Episodes with one id may share their draws, so they always share a unit.

        Neighbouring ids stay together, since those of one job share its noise. After a race no
        unit may depend on where a task ended, so the episodes that make no whole unit have none.
        """
        tasks_of: dict[Hashable, set[int]] = {}
        for task, ids in enumerate(ids_by_task):
            for episode in ids:
                tasks_of.setdefault(episode, set()).add(task)
        ascending = sorted(tasks_of, key=natural_key)
        tasks = sorted(range(len(ids_by_task)), key=lambda task: len(ids_by_task[task]))
        queues = {task: iter([e for e in ascending if task in tasks_of[e]]) for task in tasks}
        unit_of: dict[Hashable, int] = {}
        size, lacking = 0, tasks
        while (episode := next(queues[lacking[0]], None)) is not None:
            if episode not in unit_of:
                unit_of[episode] = size
                if not (lacking := [task for task in lacking if task not in tasks_of[episode]]):
                    size, lacking = size + 1, tasks
        # What makes no whole unit is dealt out among the others, so no episode is lost.
        rest = [episode for episode in ascending if unit_of.get(episode, size) == size]
        unit_of |= {e: size if raced else index * size // len(rest) for index, e in enumerate(rest)}
        position = np.append(np.argsort(episode_order(range(size), anytime or raced)), -1)
        return cls([position[[unit_of[episode] for episode in ids]] for ids in ids_by_task], size)

    def mean(self, means: Sequence[Mean], weights: Sequence[float], whole: bool = False) -> Mean:
        """The weighted mean over tasks of one quantity, on the units in which it has an episode
        of every task or, if `whole`, all the episodes."""
        shares = [weight / sum(weights) for weight in weights]
        owners = [units[mean.units] for mean, units in zip(means, self.units, strict=True)]
        values, held = np.zeros(self.size), np.ones(self.size, bool)
        for share, mean, own, every in zip(shares, means, owners, self.units, strict=True):
            counts = self._totals(own)
            held &= counts >= (self._totals(every) if whole else 1)
            values += share * self._totals(own, mean.values) / counts.clip(1)
        kept = np.flatnonzero(held)
        value = math.fsum(share * mean.value for share, mean in zip(shares, means, strict=True))
        cut = not len(kept) or (whole and not all(held[own].all() for own in owners))
        pooled = Mean(
            values[kept],
            rule_of_sum([mean.rule for mean in means], shares),
            _coarsest([mean.shards for mean in means], owners, kept),
            _coarsest([mean.blocks for mean in means], owners, kept),
            None if cut else value,
            kept,
        )
        return _Mixture(pooled, self, means, weights) if len(means) > 1 else pooled

    def _totals(self, units: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(units + 1, values, self.size + 1)[1:]


class _Mixture(Mean):
    """Two of these may hold different episodes in one unit, so they are paired task by task."""

    def __init__(
        self, mean: Mean, pooling: PooledUnits, parts: Sequence[Mean], weights: Sequence[float]
    ) -> None:
        super().__init__(mean.values, mean.rule, mean.shards, mean.blocks, mean.value, mean.units)
        self._pooling, self._parts, self._weights = pooling, parts, weights

    @cached_property
    def sample(self) -> Hashable:
        return tuple(part.sample for part in self._parts)

    def _less(self, other: Mean) -> Mean:
        if not isinstance(other, _Mixture) or self.sample == other.sample:
            return super()._less(other)
        gaps = [own.minus(theirs) for own, theirs in zip(self._parts, other._parts, strict=True)]
        return self._pooling.mean(gaps, self._weights)


def _coarsest(
    clusters_by_task: Sequence[np.ndarray | None], owners: Sequence[np.ndarray], kept: np.ndarray
) -> np.ndarray | None:
    """Each kept unit's cluster in the task that has the fewest, which errs towards width."""
    candidates = []
    for clusters, own in zip(clusters_by_task, owners, strict=True):
        if clusters is not None:
            units, firsts = np.unique(own, return_index=True)
            candidates.append(clusters[firsts[np.searchsorted(units, kept)]])
    return min(candidates, key=lambda clusters: len(np.unique(clusters)), default=None)
