"""What each candidate would add to those chosen so far. Z holds the support and those."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from carbonbench.core.plugins import load_plugin


class Declare(Protocol):
    def __call__(self, *, flops: float) -> None:
        """Bills arithmetic."""


@dataclass(frozen=True)
class Candidates:
    vectors: np.ndarray  # [candidates, width], after any weights and sketch
    support: np.ndarray  # [support, width], after any sketch
    similarity: np.ndarray  # [candidates]: the cosine to the nearest key
    groups: np.ndarray  # [candidates]: the class of each, as far as the method may know it
    rho: float
    seed: int
    declare: Declare = lambda flops: None

    def generator(self, purpose: str) -> np.random.Generator:
        """Seeded by the episode, with a stream for each purpose."""
        return generator(self.seed, purpose)


def generator(seed: int, purpose: str) -> np.random.Generator:
    """One for each purpose, so that a degradation changes no other draw."""
    return np.random.default_rng([seed, *purpose.encode()])


class Selector(ABC):
    """Made for one episode. The candidate with the highest gain that the quotas allow is next."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates

    @abstractmethod
    def gains(self) -> np.ndarray:
        """One number a candidate. Those of the chosen ones are ignored."""

    def add(self, index: int) -> None:  # noqa: B027
        """This candidate was chosen. Without this function, `gains` is asked only once."""


class Similarity(Selector):
    def gains(self) -> np.ndarray:
        return self.candidates.similarity


class Random(Selector):
    def __init__(self, candidates: Candidates) -> None:
        super().__init__(candidates)
        self._drawn = candidates.generator("choice").random(len(candidates.groups))

    def gains(self) -> np.ndarray:
        return self._drawn


class Facility(Selector):
    """Raises the sum, over the pool, of each candidate's similarity to its nearest row of Z."""

    def __init__(self, candidates: Candidates) -> None:
        super().__init__(candidates)
        pool, support = candidates.vectors, candidates.support
        self._similar = pool @ pool.T
        self._covered = (support @ pool.T).max(axis=0, initial=0)
        candidates.declare(flops=2 * pool.size * (len(pool) + len(support)))

    def gains(self) -> np.ndarray:
        self.candidates.declare(flops=3 * self._similar.size)
        return np.maximum(self._similar - self._covered, 0).sum(axis=1)

    def add(self, index: int) -> None:
        self._covered = np.maximum(self._covered, self._similar[index])


class Variance(Selector):
    """The drop in ridge's total posterior variance, tr(A^-1) with A = Z'Z + rho I."""

    def __init__(self, candidates: Candidates) -> None:
        super().__init__(candidates)
        self._pool, support = candidates.vectors.astype(float), candidates.support.astype(float)
        gram = support @ support.T + candidates.rho * np.eye(len(support))
        # Each candidate times A^-1, by Woodbury's identity, since the support is the small side.
        explained = self._pool @ support.T @ np.linalg.solve(gram, support)
        self._solved = (self._pool - explained) / candidates.rho
        candidates.declare(flops=4 * support.size * (len(support) + len(self._pool)))

    def gains(self) -> np.ndarray:
        self.candidates.declare(flops=4 * self._pool.size)
        return _row_dots(self._solved, self._solved) / (1 + _row_dots(self._solved, self._pool))

    def add(self, index: int) -> None:
        """Sherman and Morrison's update."""
        shared = self._solved @ self._pool[index]
        self._solved -= np.outer(shared / (1 + shared[index]), self._solved[index])
        self.candidates.declare(flops=4 * self._pool.size)


class LogDet(Selector):
    """The rise in log det(I + Z'Z / rho), by incremental Cholesky (Chen et al., 2018).

    That equals log det(I + ZZ' / rho), whose factor gains one row with each choice.
    """

    def __init__(self, candidates: Candidates) -> None:
        super().__init__(candidates)
        scale = candidates.rho**-0.5
        self._pool, support = (
            np.multiply(side, scale, dtype=float)
            for side in (candidates.vectors, candidates.support)
        )
        factor = np.linalg.cholesky(np.eye(len(support)) + support @ support.T)
        self.value = 2 * float(np.log(factor.diagonal()).sum())
        # A column for each candidate: its row of the factor, were it chosen next.
        self._rows = np.linalg.solve(factor, support @ self._pool.T)
        self._pivots = 1 + _row_dots(self._pool, self._pool) - _row_dots(self._rows.T, self._rows.T)
        self._rank = len(support)
        size = len(support) + len(self._pool)
        candidates.declare(flops=2 * size * (support.size + len(support) ** 2 + support.shape[1]))

    def gains(self) -> np.ndarray:
        return np.log(np.maximum(self._pivots, 1))  # below 1 only once chosen, or by rounding

    def add(self, index: int) -> None:
        known, pivot = self._rows[: self._rank], max(self._pivots[index], 1)
        new = (self._pool @ self._pool[index] - known[:, index] @ known) / pivot**0.5
        if self._rank == len(self._rows):  # doubling, so that the factor is seldom copied
            self._rows = np.concatenate([known, np.empty((self._rank + 1, len(new)))])
        self._rows[self._rank] = new
        self._rank += 1
        self._pivots -= new**2
        self.value += float(np.log(pivot))
        self.candidates.declare(flops=2 * (self._pool.size + known.size))


BUILT_IN: dict[str, type[Selector]] = {
    "similarity": Similarity,
    "random": Random,
    "facility": Facility,
    "variance": Variance,
    "logdet": LogDet,
}


def find_selector(name: str) -> type[Selector]:
    return BUILT_IN.get(name) or load_plugin(name, "selector", Selector).cls


def _row_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)
