"""The simulator's policies: ridge on frozen features, further draws, and a low-rank adapter.

To the frozen head's output it adds zB + vC, where z are the features, v is the hidden state and
C has at most `rank`. B and C minimise the head's loss plus penalty (|B|^2 + |C|^2) / 2.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from pydantic import StrictBool

from carbonbench.backbones.capabilities import CanEmbed, HasHiddenState
from carbonbench.core.settings import Count, Positive, Settings
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.methods.base import Method

TOLERANCE, MAX_ROUNDS = 1e-6, 10_000

# From weights, [columns of z then of v, outputs], to the loss's downhill direction at each row.
Residuals = Callable[[np.ndarray], np.ndarray]
State = tuple[Support, np.ndarray]  # with those weights


class SimulatorCalls(CanEmbed, HasHiddenState, Protocol): ...


class Regressors(NamedTuple):
    z: np.ndarray  # with no columns, if the head is not refitted
    v: np.ndarray  # with none at rank 0
    frozen: np.ndarray  # [rows, questions, options]

    def estimates(self, weights: np.ndarray) -> np.ndarray:
        return self.frozen + (np.hstack([self.z, self.v]) @ weights).reshape(self.frozen.shape)


class ReducedRank(Method[SimulatorCalls, State]):
    version = 1
    needs = ("embed", "hidden")
    tunes = True
    main_knob = "rank"

    class Knobs(Settings):
        rank: Count = 1
        """That of the adapter."""
        retrieved: Count = 0
        """How many of the episode's further draws join the support."""
        refit: StrictBool = True
        """Whether the head is fitted. Without it, only the adapter corrects the frozen one."""
        steps: Count | None = None
        """Steps of gradient descent from the frozen model. Default: the minimum itself."""
        penalty: Positive = 1.0
        """The weight of the squared weights."""

    def adapt(self, support: Support, seed: int) -> State:
        knobs, family = self.knobs, self.context.family
        support = support.with_further(knobs.retrieved)
        rows, targets = self._rows(support.inputs), np.array(family.targets(support))
        width, outputs = rows.z.shape[1] + rows.v.shape[1], targets[0].size

        def residuals(weights: np.ndarray) -> np.ndarray:
            # The estimates, and the product that each solver then takes of the residuals.
            self.context.declare(flops=4 * len(targets) * weights.size)
            found = self.backbone.residuals(rows.estimates(weights), targets)
            return found.reshape(len(targets), outputs)

        fit = self._minimise if knobs.steps is None else self._descend
        weights = fit(rows, residuals, np.zeros((width, outputs)))
        adapter = min(knobs.rank * (rows.v.shape[1] + outputs), rows.v.shape[1] * outputs)
        self.context.declare(params=rows.z.shape[1] * outputs + adapter)
        fitted = self._predict(rows, weights, support, Queries(support.inputs))
        utility = family.utility(family.default_utility, support, support.labels, fitted)
        self.context.note(
            retrieved=knobs.retrieved,
            pool=knobs.retrieved,
            extra_labels=knobs.retrieved,
            rank=knobs.rank,
            steps=(1 if knobs.steps is None else knobs.steps) * (knobs.rank > 0),
            support_loss=1 - utility,
            weight_distance=float(np.vdot(weights, weights)),
        )
        return support, weights

    def evaluate(self, queries: Queries, state: State, seed: int) -> Predictions:
        support, weights = state
        return self._predict(self._rows(queries.inputs), weights, support, queries)

    def _minimise(self, rows: Regressors, residuals: Residuals, weights: np.ndarray) -> np.ndarray:
        """Reduced-rank ridge on a quadratic bound of the loss, until that moves nothing.

        For squared error the bound is the loss, and the first round is exact.
        """
        x, curvature = np.hstack([rows.z, rows.v]), self.backbone.curvature
        gram, split = x.T @ x, rows.z.shape[1]
        # Here the objective is |root' weights - goal|^2. As root' is upper triangular, B can meet
        # its rows of the goal whatever C is, and Eckart-Young gives the best of C's own.
        root = np.linalg.cholesky(gram + self.knobs.penalty / curvature * np.eye(len(gram)))
        inverse = np.linalg.inv(root)
        self.context.declare(flops=len(gram) ** 2 * (len(x) + len(gram)))
        for _ in range(MAX_ROUNDS):
            goal = inverse @ (gram @ weights + x.T @ residuals(weights) / curvature)
            before, weights = weights, inverse.T @ self._truncated(goal, split)
            self.context.declare(flops=6 * len(gram) * weights.size)
            if np.abs(weights - before).max(initial=0) < TOLERANCE:
                break
        return weights

    def _descend(self, rows: Regressors, residuals: Residuals, weights: np.ndarray) -> np.ndarray:
        """Projected gradient descent, at the largest rate that is sure to lower the objective."""
        x, penalty = np.hstack([rows.z, rows.v]), self.knobs.penalty
        rate = 1 / (self.backbone.curvature * np.linalg.eigvalsh(x.T @ x).max(initial=0) + penalty)
        self.context.declare(flops=x.shape[1] ** 2 * sum(x.shape))
        for _ in range(self.knobs.steps or 0):
            moved = weights + rate * (x.T @ residuals(weights) - penalty * weights)
            weights = self._truncated(moved, rows.z.shape[1])
        return weights

    def _truncated(self, matrix: np.ndarray, split: int) -> np.ndarray:
        """With its rows from `split` on replaced by their nearest matrix of the adapter's rank."""
        own, rank = matrix[split:], self.knobs.rank
        if rank >= min(own.shape):
            return matrix
        left, singular, right = np.linalg.svd(own, full_matrices=False)
        # Golub and Van Loan's count for a thin SVD.
        self.context.declare(flops=14 * own.size * len(singular) + 8 * len(singular) ** 3)
        return np.vstack([matrix[:split], (left[:, :rank] * singular[:rank]) @ right[:rank]])

    def _rows(self, inputs: list[Any]) -> Regressors:
        features = self.backbone.embed(inputs)
        return Regressors(
            z=features if self.knobs.refit else features[:, :0],
            v=self.backbone.hidden(inputs) if self.knobs.rank else features[:, :0],
            frozen=self.backbone.head(features),
        )

    def _predict(
        self, rows: Regressors, weights: np.ndarray, support: Support, queries: Queries
    ) -> Predictions:
        self.context.declare(flops=2 * len(rows.z) * weights.size)
        estimates = rows.estimates(weights).tolist()
        return self.context.family.decode(estimates, support, queries, self.backbone.gives_logits)
