"""LaplacianShot (Ziko et al., 2020): each query takes the nearest prototype's class, and leans to
those of its neighbours among the queries."""

from typing import Annotated

import numpy as np
from pydantic import Field

from carbonbench.backbones.capabilities import Matrix
from carbonbench.core.settings import Count, Settings
from carbonbench.methods.common.transductive import TransductiveMethod, softmax
from carbonbench.runtime.predict import unit_length

_BLOCK = 1024  # queries whose distances to all others are held at once
_TOLERANCE = 1e-5


class LaplacianShot(TransductiveMethod):
    version = 1

    class Knobs(Settings):
        neighbours: Count = 2
        """The other queries that each leans to. easyfsl's `knn` counts the query too."""
        weight: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] = 0.7
        """How far it leans: the paper's lambda."""
        steps: Count = 20
        """The most updates of the bound."""

    def assign(self, support: Matrix, labels: Matrix, queries: Matrix) -> Matrix:
        if len(queries) < len(labels):  # Their mean and their neighbours would only mislead.
            return -self.squared_distances(self.means(labels, support), queries)
        logits = unary = -self.squared_distances(self._rectified(support, labels, queries), queries)
        nearest, shares = self._nearest(queries), softmax(unary)
        step = 0
        while step < self.knobs.steps:
            logits = unary + self.knobs.weight * shares.take(nearest, axis=1).sum(1)
            before, shares = shares, softmax(logits)
            step += 1
            if abs(shares - before).max() < _TOLERANCE:
                break
        self.context.declare(flops=step * (len(nearest) + 8) * shares.size)
        return logits

    def _rectified(self, support: Matrix, labels: Matrix, queries: Matrix) -> Matrix:
        """Prototypes that also hold the queries nearest to each, once these are moved to the
        support's mean (Liu et al., 2020)."""
        rows = np.concatenate([support, queries + (support.mean(0) - queries.mean(0))])
        cosines = unit_length(self.means(labels, support)) @ unit_length(rows).T
        self.context.declare(flops=(2 * len(labels) + 5) * rows.size)
        guessed = np.arange(len(labels))[:, None] == cosines[:, len(support) :].argmax(0)
        return self.means(np.concatenate([labels, guessed], axis=1) * np.exp(cosines), rows)

    def _nearest(self, queries: Matrix) -> np.ndarray:
        """[neighbours, queries]. Among rows of unit length, the nearest have the largest cosine."""
        count, found = min(self.knobs.neighbours, len(queries) - 1), []
        for start in range(0, len(queries), _BLOCK):
            remoteness = -(queries[start : start + _BLOCK] @ queries.T)
            np.fill_diagonal(remoteness[:, start:], np.inf)
            found.append(remoteness.argpartition(count)[:, :count].copy())
        self.context.declare(flops=2 * len(queries) * queries.size)
        return np.concatenate(found).T
