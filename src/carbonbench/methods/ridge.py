"""Ridge regression from frozen features to the targets, of the support and of retrieved items."""

from typing import Any

import numpy as np

from carbonbench.core.settings import Positive
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.methods.common.class_weight import ClassWeightKnobs, row_weights
from carbonbench.methods.common.linear import Linear, LinearKnobs, LinearMethod, Penalty, Seen
from carbonbench.methods.common.regularisers import RegulariserKnobs, Weights
from carbonbench.methods.common.retrieving import RetrievingMethod, waits_for_queries
from carbonbench.retrieval.retrieved import Retrieved
from carbonbench.retrieval.settings import Request


class Ridge(RetrievingMethod, LinearMethod):
    gives_logits = False
    regulariser_weights = Weights(consistency=3.0, squared_output=0.3)

    class Knobs(ClassWeightKnobs, RegulariserKnobs, LinearKnobs, Request):
        penalty: Positive = 1.0
        """The weight of the squared weights against the summed squared error: scikit-learn's
        `alpha`."""

    def adapt(self, support: Support, seed: int) -> Any:
        known = self.features(support.inputs)
        if waits_for_queries(self.knobs):
            return support, known
        return self._learn_with_memory(support, known, seed)

    def evaluate(self, queries: Queries, state: Any, seed: int) -> Predictions:
        features = self.features(queries.inputs)
        if waits_for_queries(self.knobs):
            state = self._learn_with_memory(state[0], state[1], seed, queries, features)
        seen, found = state
        return found.noted_in(self.predict(queries, features, seen))

    def fit_regularised(
        self, features: np.ndarray, targets: np.ndarray, penalty: Penalty
    ) -> Linear:
        """Both penalties are squares of a linear map, so they are more rows with a target of 0."""
        unlabelled, *changed = penalty.views
        gaps = unlabelled - (changed[0] if changed else features.mean(axis=0, dtype=float))
        self.context.declare(flops=2 * gaps.size)
        return self.fit(features, targets, gaps * (penalty.weight / len(gaps)) ** 0.5)

    def fit(
        self, features: np.ndarray, targets: np.ndarray, to_zero: np.ndarray | None = None
    ) -> Linear:
        """Each question is fitted on the rows that answer it, around the means of all rows.

        With one question, that is a free intercept. With several, a few rows each would give
        intercepts that are mostly noise.
        """
        answered, weighed = targets.sum(axis=2) > 0, row_weights(self.knobs, targets)
        centre = np.average(features.astype(float), axis=0, weights=weighed)
        mean = np.average(targets[answered], axis=0, weights=weighed)
        weights = np.zeros((features.shape[1], *targets.shape[1:]))
        for question, rows in enumerate(answered.T):
            x, y = features[rows] - centre, targets[rows, question] - mean
            if weighed is not None:
                x, y = x * weighed[:, None] ** 0.5, y * weighed[:, None] ** 0.5
                self.context.declare(flops=2 * x.size)
            if to_zero is not None:
                # The error is summed, so the mean penalty counts once for each labelled row.
                x = np.concatenate([x, len(x) ** 0.5 * to_zero])
                y = np.pad(y, [(0, len(to_zero)), (0, 0)])
            weights[:, question], flops = solve(x, y, self.knobs.penalty)
            self.context.declare(flops=flops)
        self.context.declare(
            flops=2 * (features.size + weights.size), params=weights.size + mean.size
        )
        return Linear(weights, mean - np.tensordot(centre, weights, axes=1))

    def _learn_with_memory(
        self,
        support: Support,
        known: np.ndarray,
        seed: int,
        queries: Queries | None = None,
        asked: np.ndarray | None = None,
    ) -> tuple[Seen, Retrieved]:
        """Where its features are the index's vectors, nothing is embedded a second time."""
        memory, knobs = self.context.memory, self.knobs
        plain = knobs.normalise and not knobs.pairs and not self.context.family.per_word
        same = plain and memory is not None and memory.shares_backbone
        found = self.retrieve(support, seed, queries, *((known, asked) if same else ()))
        if found.inputs:
            stored = found.vectors if same and memory.gives_features else None
            more = self.features(found.inputs) if stored is None else stored
            support, known = found.after(support), np.concatenate([known, more])
        return self.learn(support, known, seed), found


def solve(x: np.ndarray, y: np.ndarray, penalty: float) -> tuple[np.ndarray, int]:
    """The w that minimises |xw - y|^2 + penalty |w|^2, by the smaller system, and its FLOPs."""
    small, large = sorted(x.shape)
    if len(x) == small:
        weights = x.T @ np.linalg.solve(x @ x.T + penalty * np.eye(small), y)
    else:
        weights = np.linalg.solve(x.T @ x + penalty * np.eye(small), x.T @ y)
    return weights, small**2 * large + 2 * small**3 // 3 + 2 * small * y.shape[1] * (small + large)
