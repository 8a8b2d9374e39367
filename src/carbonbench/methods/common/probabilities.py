"""From a method's scores, which may be cosines, shares or logits, to probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from carbonbench.core.types import Predictions
from carbonbench.methods.common.voters import log_softmax
from carbonbench.runtime.predict import Rules

# How far from the scores' own spread the temperature is sought, in nats.
REACH = 8.0
# The temperature at which a bare label is certain.
CERTAIN = 1e-3


def scores_of(predictions: Predictions, ways: int) -> np.ndarray:
    """[inputs, ways]. A bare label scores 1, and a reply that names no class favours none."""
    if predictions.scores is not None:
        return np.array(predictions.scores, dtype=float)
    named = (label if isinstance(label, list) else [label] for label in predictions.labels)
    marks = [[float(c in own) for c in range(ways)] for own in named]
    return np.reshape(marks, (-1, ways))


def probabilities(scores: np.ndarray, temperature: ArrayLike) -> np.ndarray:
    """One temperature, or one for each class, which divides the rows that it wins."""
    return Rules(np.ravel(temperature).tolist()).probabilities(scores)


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


def fit_by_class(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, sizes: np.ndarray, start: float
) -> list[float]:
    """For each class, the temperature under which its wins are right as often as they claim.

    Class means and class weights ignore the classes' `sizes`, so a rare class's win is worth less
    than it looks. The temperature is a power of the size, which takes only one more number.
    """
    from scipy.optimize import minimize

    logs = np.log(sizes) - np.average(np.log(sizes), weights=sizes)
    right = ((scores.argmax(axis=1) == truth) * len(truth) + 1) / (len(truth) + 2)

    def temperatures(line: np.ndarray) -> np.ndarray:
        return start * np.exp(line[0] + line[1] * logs)

    def loss(line: np.ndarray) -> float:
        claimed = probabilities(scores, temperatures(line)).max(axis=1).clip(max=1 - 1e-12)
        surprise = -right * np.log(claimed) - (1 - right) * np.log1p(-claimed)
        # A standard normal prior, for when few rows or even classes say little of the power.
        return float(len(truth) * weights @ surprise + line[1] ** 2 / 2)

    bounds = [(-REACH, REACH)] * 2
    return temperatures(minimize(loss, [0, 0], method="L-BFGS-B", bounds=bounds).x).tolist()
