"""TIM (Boudiaf et al., 2020): class weights that fit the support, and share the most information
with the queries. It is the paper's TIM-GD, on cosines."""

from typing import Annotated

import numpy as np
from pydantic import Field

from carbonbench.backbones.capabilities import Matrix
from carbonbench.core.settings import Count, Positive, Settings
from carbonbench.methods.base import Situation
from carbonbench.methods.common.transductive import TransductiveMethod, log_softmax
from carbonbench.runtime.predict import unit_length

_TINY = 1e-12


class Tim(TransductiveMethod):
    version = 1

    class Knobs(Settings):
        steps: Count = 50
        """Steps of Adam, from the class means."""
        lr: Positive = 1e-3
        """Their learning rate. The paper takes 1,000 steps at 1e-4."""
        temperature: Positive = 15.0
        """The factor from a cosine to a logit: the paper's tau."""
        support_weight: Positive = 0.1
        """The weight of the support's cross-entropy: the paper's lambda."""
        entropy_weight: Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)] = 0.1
        """The weight of each query's own entropy: the paper's alpha."""

    @classmethod
    def params_vary(cls, situation: Situation) -> bool:
        return situation.fitted == "tfidf"

    def assign(self, support: Matrix, labels: Matrix, queries: Matrix) -> Matrix:
        knobs, weights = self.knobs, self.means(labels, support)
        rows = knobs.temperature * np.concatenate([support, queries])
        mean, square = np.zeros_like(weights), np.zeros_like(weights)
        for step in range(1, knobs.steps + 1):
            lengths = np.sqrt(np.vecdot(weights, weights))[:, None]
            lengths[lengths == 0] = 1
            unit = weights / lengths
            gradient = self._slopes(log_softmax(unit @ rows.T), labels) @ rows
            # A cosine does not see a weight's length.
            gradient = (gradient - np.vecdot(gradient, unit)[:, None] * unit) / lengths
            # Adam, with the constants of its paper.
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            spread = np.sqrt(square / (1 - 0.999**step)) + 1e-8
            weights -= knobs.lr / (1 - 0.9**step) * mean / spread
        passes = knobs.steps * (4 * len(rows) + 20) + 2 * len(queries) + 3
        self.context.declare(flops=rows.size + passes * weights.size, params=weights.size)
        return unit_length(weights) @ rows[len(support) :].T

    def _slopes(self, log_p: Matrix, labels: Matrix) -> Matrix:
        """Of lambda CE - H(Y) + alpha H(Y | X), by each logit of the support and the queries."""
        known, p = labels.shape[1], np.exp(log_p)
        fit = self.knobs.support_weight / known * (p[:, :known] - labels)
        p, log_p, asked = p[:, known:], log_p[:, known:], p.shape[1] - known
        # Fewer queries than classes cannot be shared out, and H(Y) would only blur their answers.
        log_marginal = np.log(p.sum(1, keepdims=True) / asked + _TINY) if asked >= len(p) else 0
        by_p = p * (log_marginal - self.knobs.entropy_weight * log_p)
        return np.concatenate([fit, (by_p - p * by_p.sum(0)) / asked], axis=1)
