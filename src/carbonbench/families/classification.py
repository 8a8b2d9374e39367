"""One class a query."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from carbonbench.core.types import Predictions, Support
from carbonbench.families.base import (
    Guess,
    Table,
    Utility,
    class_names,
    in_rounds,
    one_hot,
    softmax,
)
from carbonbench.families.choice import Choice


def accuracy(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    return sum(a == b for a, b in zip(truth, predictions.labels, strict=True)) / len(truth)


def macro_f1(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    right = Counter(a for a, b in zip(truth, predictions.labels, strict=True) if a == b)
    named = Counter(label for label in [*truth, *predictions.labels] if label is not None)
    return sum(2 * right[label] / named[label] for label in sorted(named)) / len(named)


def brier(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    """1 - Brier/2 on the softmax of the scores. A label without scores is a certain one."""
    if predictions.scores is None:
        return accuracy(truth, predictions)
    loss = sum(
        sum((share - (c == label)) ** 2 for c, share in enumerate(softmax(scores)))
        for label, scores in zip(truth, predictions.scores, strict=True)
    )
    return max(0.0, 1 - loss / len(truth) / 2)


@dataclass(frozen=True)
class SameScores:
    """Not a closure, which an export could not store."""

    scores: list[float]

    def __call__(self, inputs: Sequence[Any]) -> list[list[float]]:
        return [self.scores] * len(inputs)


class Classification(Choice):
    utilities: ClassVar[dict[str, Utility]] = {
        "accuracy": accuracy,
        "macro_f1": macro_f1,
        "brier": brier,
    }
    head = "class_means"

    def guess(self, support: Support) -> Guess:
        """The commonest class, with the classes' shares as its probabilities."""
        counts = Counter(support.labels)
        shares = [counts[c] / len(support.labels) for c in range(len(support.classes))]
        scores = [math.log(share) if share else -math.inf for share in shares]
        return SameScores(scores)

    def targets(self, support: Support) -> Table:
        return [[one_hot(label, len(support.classes))] for label in support.labels]

    def groups(self, support: Support) -> list[int]:
        return list(support.labels)

    def demonstrations(self, support: Support, seed: int) -> list[int]:
        return in_rounds(enumerate(support.labels), seed)

    def written(self, support: Support) -> list[str]:
        names = class_names(support)
        return [names[label] for label in support.labels]
