"""What the methods that label all of an episode's queries together share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from carbonbench.backbones.capabilities import CanEmbed, Matrix
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import FEATURES, Family
from carbonbench.methods.base import KnobValues, Method, Obstacle


class TransductiveMethod(Method[CanEmbed, tuple[Support, Matrix]]):
    version = 1
    needs = (FEATURES,)
    needs_classes = True

    @abstractmethod
    def assign(self, support: Matrix, labels: Matrix, queries: Matrix) -> Matrix:
        """Logits [classes, queries], from rows of unit length and one-hot [classes, support].

        Classes come first because NumPy sums over a short first axis much faster.
        """

    @classmethod
    def is_transductive(cls, knobs: Any) -> bool:
        return True

    @classmethod
    def obstacle(cls, knobs: KnobValues, family: Family) -> Obstacle:
        if family.head != "class_means":
            return "it needs each row to be of one class", "`ridge` with `transductive: true`"
        return None

    @classmethod
    def first_pass(cls, knobs: KnobValues) -> Mapping[str, KnobValues]:
        return {FEATURES: {"normalise": True}}

    def adapt(self, support: Support, seed: int) -> tuple[Support, Matrix]:
        return support, self.context.family.features(self.backbone, support.inputs)

    def evaluate(self, queries: Queries, state: tuple[Support, Matrix], seed: int) -> Predictions:
        (support, known), family = state, self.context.family
        labels = np.array(family.targets(support), known.dtype)[:, 0].T
        logits = self.assign(known, labels, family.features(self.backbone, queries.inputs))
        return family.predict(logits.T.tolist(), support, queries)

    def means(self, weights: Matrix, rows: Matrix) -> Matrix:
        """[classes, width], by weights [classes, rows]. A class with no weight lies at 0."""
        self.context.declare(flops=2 * len(weights) * rows.size)
        return weights / np.maximum(weights.sum(1, keepdims=True), 1e-30) @ rows

    def squared_distances(self, centres: Matrix, rows: Matrix) -> Matrix:
        """[centres, rows], less each row's own squared length, which no softmax sees."""
        self.context.declare(flops=2 * (len(rows) + 1) * centres.size)
        return np.vecdot(centres, centres)[:, None] - 2 * (centres @ rows.T)


def softmax(logits: Matrix) -> Matrix:
    """Over the classes, which are the first axis."""
    powers = np.exp(logits - logits.max(0))
    return powers / powers.sum(0)


def log_softmax(logits: Matrix) -> Matrix:
    shifted = logits - logits.max(0)
    return shifted - np.log(np.exp(shifted).sum(0))
