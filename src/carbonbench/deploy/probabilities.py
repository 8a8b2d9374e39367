"""From a method's scores, which may be cosines, shares or logits, to probabilities."""

import numpy as np

from carbonbench.core.types import Predictions
from carbonbench.methods.common.calibration import log_softmax

# How far from the scores' own spread the temperature is sought, in nats.
REACH = 8.0
# The temperature at which a bare label is certain.
CERTAIN = 1e-3


def scores_of(predictions: Predictions, ways: int) -> np.ndarray:
    """[inputs, ways]. A bare label scores 1, and a reply that names no class favours none."""
    if predictions.scores is not None:
        return np.array(predictions.scores, dtype=float)
    marks = [[float(c == label) for c in range(ways)] for label in predictions.labels]
    return np.reshape(marks, (-1, ways))


def probabilities(scores: np.ndarray, temperature: float) -> np.ndarray:
    return np.exp(log_softmax(scores / temperature))


def fit_temperature(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The divisor under which held-out labels are likeliest, whatever the scores' scale.

    As in Platt scaling, the true class's target is (n + 1) / (n + 2), so that a few rows that are
    all right do not pass for certainty.
    """
    from scipy.optimize import minimize_scalar

    count, ways = scores.shape
    targets = np.full(scores.shape, 1 / (count + 2) / (ways - 1))
    targets[np.arange(count), truth] = (count + 1) / (count + 2)
    if weights is not None:
        targets *= weights[:, None]
    possible = np.isfinite(scores)
    below_top = (scores.max(axis=1, keepdims=True) - scores)[possible]
    if not (spread := below_top.mean()):
        return 1.0

    def loss(log_temperature: float) -> float:
        logs = log_softmax(scores / (spread * np.exp(log_temperature)))
        return -float(targets[possible] @ logs[possible])

    best = minimize_scalar(loss, bounds=(-REACH, REACH), method="bounded").x
    return float(spread * np.exp(best))
