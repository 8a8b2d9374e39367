"""A simulator's dev split, as `Method.prepare` sees it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from carbonbench.core.episode import Labelled
from carbonbench.core.types import Support
from carbonbench.episodes.dev import Checkpoints, Dev
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.simulator import Simulator
from carbonbench.episodes.simulator_settings import Simulation

LEAST_EPISODES = 100  # whose examples are the rows, where it asks for fewer


class SimulatedDev(Dev):
    """Its rows are the examples of its episodes, one episode after another.

    A bottleneck draws new weights for each, so there only the inputs are alike across episodes.
    """

    def __init__(
        self,
        clean: Simulation,
        seed: int,
        sampling: Sampling | None,
        episodes: int,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        family = clean.simulated_family
        super().__init__([], tuple, family, seed, episodes=episodes, checkpoints=checkpoints)
        simulator = Simulator(clean, sampling or Sampling(ways=2), seed, "prepare")
        self._drawn = lru_cache(LEAST_EPISODES)(simulator.episode)
        first = self._drawn(0)
        self._like = replace(first.as_seen()[0], unlabelled=[], further=[])
        self._ends = len(first.support), len(first.support) + len(first.queries)
        self._size = self._ends[1] + len(first.unlabelled)

    def __len__(self) -> int:
        return self._size * max(self.episodes, LEAST_EPISODES)

    def inputs(self, rows: Iterable[int]) -> list[Any]:
        return [self._example(row).input for row in rows]

    def examples(self, rows: Iterable[int] | None = None) -> Support:
        rows = list(range(len(self)) if rows is None else rows)
        return self._with_inputs(self._numbered(rows))

    def draw(self, index: int) -> tuple[Support, Support]:
        self._check_declared(index)
        rows, (shown, asked) = range(index * self._size, (index + 1) * self._size), self._ends
        support = replace(self._numbered(rows[:shown]), unlabelled=list(rows[asked:]))
        return support, self._numbered(rows[shown:asked])

    def _numbered(self, rows: Iterable[int]) -> Support:
        rows = list(rows)
        return replace(self._like, inputs=rows, labels=[self._example(r).label for r in rows])

    def _example(self, row: int) -> Labelled:
        episode = self._drawn(row // self._size)
        return [*episode.support, *episode.queries, *episode.unlabelled][row % self._size]
