"""FedAvg of a logistic head on frozen features, from zero, by gradient descent."""

from typing import Any

import numpy as np

from carbonbench.backbones.capabilities import CanEmbed
from carbonbench.core.settings import Positive, PositiveCount
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import FEATURES
from carbonbench.metering.channel import Conversation
from carbonbench.methods.common.federated import AveragingKnobs, FedAvg
from carbonbench.methods.common.linear import Linear, linear_head
from carbonbench.methods.common.own_arithmetic import replaced_steps
from carbonbench.methods.common.sparse import Features, features_of, times
from carbonbench.runtime.predict import Embeds, Head, Term

State = tuple[np.ndarray, Support]  # weights of [width + 1, questions, options]


class FedAvgHead(FedAvg[CanEmbed]):
    version = 1
    needs = (FEATURES,)

    class Knobs(AveragingKnobs):
        # Both were chosen on dev episodes of Banking77 and xSID, with MiniLM.
        steps: PositiveCount = 2
        """Steps in a round, each on all of a client's examples."""
        lr: Positive = 2.0
        """The rate. On features of unit length, descent is stable up to 2."""

    def adapt(self, support: Support, seed: int) -> Conversation:
        x = self._features(support.inputs)
        targets = np.array(self.context.family.targets(support), np.float32)
        answered = targets.sum(axis=2, keepdims=True)

        def train(weights: np.ndarray, steps: int) -> np.ndarray:
            for _ in range(steps):
                errors = _softmax(_logits(x, weights)) * answered - targets
                gradient = np.concatenate([times(x.T, errors), errors.sum(axis=0, keepdims=True)])
                weights = weights - self.knobs.lr / len(x) * gradient
            flops = steps * (4 * (x.size + len(x)) * targets[0].size + 2 * weights.size)
            self.context.declare(flops=flops, params=weights.size)
            return weights

        start = np.zeros((x.shape[1] + 1, *targets.shape[1:]), np.float32)
        return (yield from self.averaged(start, train, self.knobs.steps, len(x))), support

    def evaluate(self, queries: Queries, state: State, seed: int) -> Predictions:
        weights, support = state
        x = self._features(queries.inputs)
        self.context.declare(flops=2 * (x.size + len(x)) * weights[0].size)
        logits = _logits(x, weights)
        return self.context.family.decode(logits.tolist(), support, queries, logits=True)

    def explicit(self, state: State, encoder: Embeds) -> Head | None:
        if replaced_steps(type(self)):
            return None
        return linear_head(
            Term(encoder, None),
            Linear(state[0][:-1], state[0][-1]),
            self.context.family,
            logits=True,
        )

    def _features(self, inputs: list[Any]) -> Features:
        return features_of(self, inputs).astype(np.float32, copy=False)


def _logits(x: Features, weights: np.ndarray) -> np.ndarray:
    """The last row of the weights is the intercept."""
    return times(x, weights[:-1]) + weights[-1]


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=2, keepdims=True))
    return odds / odds.sum(axis=2, keepdims=True)
