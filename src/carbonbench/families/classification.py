"""One class a query."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from carbonbench.core.types import NONE, Predictions, Support
from carbonbench.families.base import (
    Guess,
    HasLabel,
    SameScores,
    Shares,
    Tally,
    class_names,
    in_rounds,
    one_hot,
    softmax,
)
from carbonbench.families.choice import ChoiceFamily
from carbonbench.families.class_reading import ClassReader
from carbonbench.families.open_set import RANKING_UTILITIES


def accuracy(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    return sum(a == b for a, b in zip(truth, predictions.labels, strict=True)) / len(truth)


def macro_f1(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    right = Counter(a for a, b in zip(truth, predictions.labels, strict=True) if a == b)
    named = Counter(label for label in [*truth, *predictions.labels] if label is not None)
    return sum(2 * right[label] / named[label] for label in sorted(named)) / len(named)


def _class_tally(true: int, label: int | None) -> Tally:
    return Counter([true] * (true == label)), Counter(c for c in (true, label) if c is not None)


def brier(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    """1 - Brier/2 on the softmax of the scores. A label without scores is a certain one."""
    if predictions.scores is None:
        return accuracy(truth, predictions)
    loss = sum(
        sum((share - (c == label)) ** 2 for c, share in enumerate(softmax(scores)))
        for label, scores in zip(truth, predictions.scores, strict=True)
    )
    return max(0.0, 1 - loss / len(truth) / 2)


class Classification(ChoiceFamily):
    labels_are_classes = classifies = True
    reader = ClassReader
    utilities: ClassVar = {
        "accuracy": accuracy,
        "macro_f1": macro_f1,
        "brier": brier,
    }
    tallies: ClassVar = {"macro_f1": _class_tally}
    ranking_utilities = RANKING_UTILITIES
    head = "class_means"

    def utility_names(self, open_set: bool = False) -> list[str]:
        """No method gives "none of these" a probability, which `brier` would need."""
        return ["accuracy", "macro_f1", *RANKING_UTILITIES] if open_set else list(self.utilities)

    def truth(self, example: HasLabel, indices: Mapping[str, int]) -> int:
        return indices[example.label]

    def label_of(self, indices: Collection[int]) -> int:
        (index,) = indices
        return index

    def indices_in(self, label: Any) -> Sequence[int]:
        return () if label in (None, NONE) else (label,)

    def suspicion(self, scores: Any, labels: Sequence[Any]) -> list[float]:
        """The lead of the best other class over the given one."""
        return [
            max(score for index, score in enumerate(row) if index != label) - row[label]
            for row, label in zip(scores, labels, strict=True)
        ]

    def guess(self, support: Support) -> Guess:
        """The commonest class, with the classes' shares as its probabilities."""
        counts = Counter(support.labels or range(len(support.classes)))
        shares = [counts[c] / counts.total() for c in range(len(support.classes))]
        scores = [math.log(share) if share else -math.inf for share in shares]
        return SameScores(scores)

    def targets(self, support: Support) -> Shares:
        return [[one_hot(label, len(support.classes))] for label in support.labels]

    def groups(self, support: Support) -> list[int]:
        return list(support.labels)

    def demonstrations(self, support: Support, seed: int) -> list[int]:
        return in_rounds(enumerate(support.labels), seed)

    def written(self, support: Support) -> list[str]:
        names = class_names(support)
        return [names[label] for label in support.labels]
