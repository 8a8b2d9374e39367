"""Episodes whose truth is known. Each draws its own weights, and no draw depends on delta.

`bottleneck`, `flat`: the input is (z, v), and Y = Wz + Ev + noise.
`linear`, `subspaces`: the input is z, and y = (Az)[0] + noise, where A is a rotation with
|A - I| = delta. The frozen model predicts z[0]; as z is isotropic, any other unit head is alike.
`logistic`, `softmax`: the logits are SHARPNESS x (Az)[:ways].

Queries' targets have no noise, so their loss is the excess over the best possible.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.random import RandomState

from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.hashing import digest
from carbonbench.core.simulator_settings import SHARPNESS, Simulation
from carbonbench.core.types import Support
from carbonbench.episodes.dev import Checkpoints, Dev
from carbonbench.episodes.settings import Sampling

# Raise it when the same settings would give other episodes.
VERSION = 1
# Stored values are rounded, which keeps them short, and alike under any BLAS.
DECIMALS = 4
LEAST_EPISODES = 100  # whose examples are dev's rows, where `prepare` asks for fewer

# From a count of rows, and the side that they are for, to their inputs and labels.
Draw = Callable[[int, str], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Simulator:
    settings: Simulation
    sampling: Sampling
    seed: int
    split: str

    @cached_property
    def stream(self) -> str:
        """Tasks with the same value share their draws."""
        shared = self.settings.model_dump(exclude={"delta", "further", "range"})
        shape = self.sampling.model_dump(exclude_defaults=True)
        return digest(["simulator", shared, shape, self.seed, self.split])

    def episode(self, index: int) -> Episode:
        settings, sampling = self.settings, self.sampling
        # NumPy promises to keep this generator's streams, and not those of the newer one.
        rng = RandomState(list(digest([self.stream, index]).encode()))
        ways = self._ways if settings.has_classes else 0
        draw = self._classes(rng) if ways else self._vectors(rng)

        def side(name: str, count: int) -> list[Labelled]:
            inputs, labels = (a.round(DECIMALS).tolist() for a in draw(count, name))
            return [Labelled(f"{name} {i}", tuple(x), labels[i]) for i, x in enumerate(inputs)]

        each = ways or 1
        return Episode(
            index=index,
            domain=None,
            classes=[f"class {number}" for number in range(ways)],
            support=side("support", each * sampling.shot_range[0]),
            queries=side("query", each * sampling.least_queries),
            unlabelled=side("unlabelled", each * sampling.unlabelled),
            further=side("further", settings.further),  # last, so that their number moves nothing
            range=None if ways else settings.range,
        )

    @property
    def _ways(self) -> int:
        return self.sampling.least_classes(self.settings.simulated_family)

    def _vectors(self, rng: RandomState) -> Draw:
        settings, size = self.settings, self.settings.dimension
        if settings.has_bottleneck:
            frozen = rng.standard_normal((size, size)) / math.sqrt(size)
            singular = np.sqrt(size * np.array(settings.spectrum))
            weights = np.hstack([frozen, (_basis(size, rng) * singular) @ _basis(size, rng)])
        else:
            weights = _rotation(size, settings.delta, rng)[:1]
        shown = asked = np.eye(weights.shape[1])
        if settings.simulator == "subspaces":
            # Twice the variance on half the space, so that delta keeps its meaning.
            shown, asked = np.split(math.sqrt(2) * _basis(size, rng), 2)

        def draw(count: int, side: str) -> tuple[np.ndarray, np.ndarray]:
            drawn = rng.standard_normal((count, len(shown) + len(weights)))
            latent, noise = np.hsplit(drawn, [len(shown)])
            if side != "query":
                inputs = latent @ shown
                return inputs, inputs @ weights.T + math.sqrt(settings.noise_variance) * noise
            inputs = (_whitened(latent) if settings.has_exact_risk(count) else latent) @ asked
            return inputs, inputs @ weights.T

        return draw

    def _classes(self, rng: RandomState) -> Draw:
        size, ways = self.settings.dimension, self._ways
        rotation = _rotation(size, self.settings.delta, rng)

        def draw(count: int, side: str) -> tuple[np.ndarray, np.ndarray]:
            # Classes come in turn, so that any first few are balanced, unless they are hidden.
            hidden = side in ("query", "unlabelled")
            labels = (rng.permutation(count) if hidden else np.arange(count)) % ways
            latent = np.empty((count, size))
            for row, label in zip(latent, labels, strict=True):
                row[:] = rng.standard_normal(size)
                noise = 0 if side == "query" else rng.gumbel(size=ways)
                drawn = (SHARPNESS * row[:ways] + noise).argmax()
                # Classes are symmetric, so this turns a draw of one into a draw of the other.
                row[[label, drawn]] = row[[drawn, label]]
            return latent @ rotation, labels

        return draw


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


def _basis(size: int, rng: RandomState) -> np.ndarray:
    """A uniformly random orthogonal matrix."""
    return _orthonormal(rng.standard_normal((size, size)))


def _rotation(size: int, delta: float, rng: RandomState) -> np.ndarray:
    """One angle in size / 2 random planes, which moves every unit vector by delta."""
    cos, sin = 1 - delta**2 / 2, delta * math.sqrt(1 - delta**2 / 4)
    basis = _basis(size, rng)
    return basis @ np.kron(np.eye(size // 2), [[cos, -sin], [sin, cos]]) @ basis.T


def _whitened(rows: np.ndarray) -> np.ndarray:
    """With mean 0 and covariance I exactly: an affine map's error on them is its true risk."""
    return math.sqrt(len(rows)) * _orthonormal(rows - rows.mean(axis=0))


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    q, r = np.linalg.qr(columns)
    return q * np.sign(np.diag(r))  # LAPACK's own choice of signs is not uniform
