"""L-BFGS for tens of millions of weights.

SciPy's keeps some thirty copies of them in fp64. This keeps as few as its budget allows, in fp32.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the loss, and its gradient

HISTORY_BYTES, LEAST_HISTORY, MOST_HISTORY = 400e6, 2, 10  # the last two are in steps
MOST_STEPS, MOST_HALVINGS = 1000, 30
ARMIJO = 1e-4
# It stops once this many steps together have lowered the loss by less than this share.
WINDOW, LEAST_PROGRESS = 5, 1e-4


class CurvaturePair(NamedTuple):
    move: np.ndarray
    change: np.ndarray  # of the gradient
    curvature: float  # their product


class Minimum(NamedTuple):
    x: np.ndarray
    evaluations: int
    flops: int  # besides the objective's


def minimise(objective: Objective, x: np.ndarray) -> Minimum:
    """A loss that is never negative. `x` is the start, and is overwritten."""
    room = int(np.clip(HISTORY_BYTES // (2 * x.nbytes), LEAST_HISTORY, MOST_HISTORY))
    history, (loss, gradient) = deque[CurvaturePair](), objective(x)
    losses, evaluations, passes = [loss], 1, 0
    while len(losses) <= MOST_STEPS and gradient.any():
        move = _direction(gradient, history)
        passes += 8 * len(history) + 10
        if len(history) == room:
            history.popleft()  # now, to make room for the objective's arrays
        x += move
        for _ in range(MOST_HALVINGS):
            (loss, new), evaluations = objective(x), evaluations + 1
            if loss <= losses[-1] + ARMIJO * float(gradient @ move):
                break
            del new
            move /= 2
            x -= move
        else:
            break  # rounding hides any further gain
        change, gradient = np.subtract(new, gradient, out=gradient), new
        if (curvature := float(move @ change)) > 0:
            history.append(CurvaturePair(move, change, curvature))
        losses.append(loss)
        if len(losses) > WINDOW and losses[-1 - WINDOW] - loss < LEAST_PROGRESS * loss:
            break
    return Minimum(x, evaluations, passes * x.size)


def _direction(gradient: np.ndarray, history: Sequence[CurvaturePair]) -> np.ndarray:
    """The two-loop recursion (Nocedal and Wright, 2006, algorithm 7.4)."""
    from scipy.linalg.blas import saxpy  # adds a multiple in place

    if not history:
        return gradient / -np.linalg.norm(gradient)
    move, shares = -gradient, []
    for step in reversed(history):
        shares.append(float(step.move @ move) / step.curvature)
        move = saxpy(step.change, move, a=-shares[-1])
    move *= history[-1].curvature / float(history[-1].change @ history[-1].change)
    for step, share in zip(history, reversed(shares), strict=True):
        move = saxpy(step.move, move, a=share - float(step.change @ move) / step.curvature)
    return move
