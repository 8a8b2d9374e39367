"""Two ways to mend a language model's label probabilities, without a query's label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

CONTENT_FREE = ("N/A", "[MASK]", "")
FOLDS = 5
_LOG_TEMPERATURES = np.linspace(-4, 4, 401)


def log_softmax(scores: Any) -> np.ndarray:
    shifted = scores - np.max(scores, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def contextual_bias(scores: Sequence[Sequence[float]]) -> np.ndarray:
    """Zhao et al. (2021): the log of each label's share of its probability on no content."""
    return log_softmax(np.logaddexp.reduce(scores, axis=0))


def folds(shown: Sequence[int], groups: Sequence[int]) -> list[list[int]]:
    """Deals the demonstrations so that each fold takes as few as it can from any one class."""
    by_class = sorted(shown, key=groups.__getitem__)
    return [by_class[start::FOLDS] for start in range(min(FOLDS, len(shown)))]


def fit_temperature(scores: Sequence[Sequence[float]], truth: Sequence[int]) -> float:
    """Guo et al. (2017): the divisor of the scores under which the true labels are likeliest.

    Its logarithm has a standard normal prior. A few examples are often all right, and would then
    drive it to 0.
    """
    if not truth:
        return 1.0
    given, rows = np.array(scores), np.arange(len(truth))

    def loss(log_temperature: float) -> float:
        likelihood = log_softmax(given / np.exp(log_temperature))[rows, truth].sum()
        return log_temperature**2 / 2 - likelihood

    return float(np.exp(min(_LOG_TEMPERATURES, key=loss)))
