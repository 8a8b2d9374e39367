"""Weights that give each class the same say in a loss."""

from collections import Counter
from collections.abc import Iterable


def balancing_weights(classes: Iterable[int]) -> dict[int, float]:
    """From each row's class, as scikit-learn's `balanced`. The rows' weights have a mean of 1."""
    counts = Counter(classes)
    return {own: counts.total() / (len(counts) * count) for own, count in counts.items()}
