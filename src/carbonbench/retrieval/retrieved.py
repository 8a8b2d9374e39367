"""What a memory gives a method, and the orders in which a prompt can show it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from carbonbench.core.types import Predictions, Support

Vectors = np.ndarray | None  # a row an input, where they have been embedded


@dataclass(frozen=True)
class Retrieved:
    """Items in the order of their choice. The default is none."""

    inputs: list[Any] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)  # as in `Support`
    # A disjoint memory's classes. Their indices follow those of the support's.
    other_classes: list[str] = field(default_factory=list)
    # As the memory embeds them, where it was searched: the items, the support and the keys.
    vectors: Vectors = None
    support_vectors: Vectors = None
    keys: Vectors = None
    record: dict[str, Any] = field(default_factory=dict)

    def after(self, support: Support) -> Support:
        """The support's examples, and then these."""
        return replace(
            support,
            inputs=[*support.inputs, *self.inputs],
            labels=[*support.labels, *self.labels],
            classes=[*support.classes, *self.other_classes],
        )

    def ordered(self, order: str, shown: list[int]) -> list[int]:
        """By one of VECTOR_ORDERS."""
        assert not (self.vectors is None or self.support_vectors is None or self.keys is None)
        vectors = np.concatenate([self.support_vectors, self.vectors])[shown]
        return [shown[place] for place in VECTOR_ORDERS[order](vectors, self.keys)]

    def noted_in(self, predictions: Predictions) -> Predictions:
        """For an audit, and for the warning of a shortfall."""
        if not self.record:
            return predictions
        return replace(predictions, artefacts=(predictions.artefacts or {}) | self.record)


def by_similarity(vectors: np.ndarray, keys: np.ndarray) -> list[int]:
    """The most like the keys' mean comes last. Each support example is its own nearest key."""
    return np.argsort(vectors @ keys.mean(axis=0), kind="stable").tolist()


def by_diversity(vectors: np.ndarray, keys: np.ndarray) -> list[int]:
    """From the most like the keys' mean, each next one is the least like all before it."""
    order = by_similarity(vectors, keys)[-1:]
    nearest = np.full(len(vectors), -np.inf)
    while len(order) < len(vectors):
        nearest = np.maximum(nearest, vectors @ vectors[order[-1]])
        nearest[order[-1]] = np.inf
        order.append(int(nearest.argmin()))
    return order


# The orders of demonstrations that need their vectors. A prompt ends next to its query.
VECTOR_ORDERS: dict[str, Callable[[np.ndarray, np.ndarray], list[int]]] = {
    "similarity": by_similarity,
    "diversity": by_diversity,
}
