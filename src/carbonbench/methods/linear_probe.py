"""A linear probe: logistic regression on frozen features, with scikit-learn's objective."""

from typing import Any

import numpy as np

from carbonbench.core.settings import Positive
from carbonbench.methods.base import Context
from carbonbench.methods.common.class_weight import ClassWeightKnobs, row_weights
from carbonbench.methods.common.linear import Linear, LinearKnobs, LinearMethod, Penalty
from carbonbench.methods.common.regularisers import RegulariserKnobs, Weights

JITTER = 1e-10  # centred or repeated rows are not independent
MEMORY = 10  # L-BFGS's, in steps
TOLERANCE = 2e-5  # of the mean loss's gradient


class LinearProbe(LinearMethod):
    regulariser_weights = Weights(entropy=0.03, consistency=30.0, squared_output=1.0)

    class Knobs(ClassWeightKnobs, RegulariserKnobs, LinearKnobs):
        C: Positive = 1.0
        """The inverse penalty, as in scikit-learn."""

    def fit(self, features: np.ndarray, targets: np.ndarray) -> Linear:
        return fit_logistic(features, targets, self.knobs, self.context)

    def fit_regularised(
        self, features: np.ndarray, targets: np.ndarray, penalty: Penalty
    ) -> Linear:
        return fit_logistic(features, targets, self.knobs, self.context, penalty)


def fit_logistic(
    features: np.ndarray,
    targets: np.ndarray,
    knobs: Any,
    context: Context,
    penalty: Penalty | None = None,
) -> Linear:
    """It reads the knobs `C` and `class_weight`."""
    C = knobs.C
    if (weighed := row_weights(knobs, targets)) is not None:
        targets = targets * weighed[:, None, None]  # a row's loss is linear in its targets
    centre = features.mean(axis=0, dtype=float)
    x = np.concatenate([features, *(penalty.views if penalty else ())]) - centre
    (rows, width), outputs = x.shape, targets[0].size
    if rows < width:
        # The best weights lie in the span of the rows, where there are far fewer to find.
        gram = x @ x.T
        root = np.linalg.cholesky(gram + JITTER * max(1, gram.max()) * np.eye(rows))
        in_span, intercepts = _minimise(root, targets, C, context, penalty)
        weights = x.T @ np.linalg.solve(root.T, in_span)
        context.declare(flops=rows * (rows + 2 * outputs) * (rows + width))
    else:
        weights, intercepts = _minimise(x, targets, C, context, penalty)
    context.declare(flops=2 * (x.size + weights.size), params=weights.size + intercepts.size)
    biases = intercepts - (centre @ weights).reshape(targets.shape[1:])
    return Linear(weights.reshape(width, *targets.shape[1:]), biases)


def _minimise(
    x: np.ndarray, targets: np.ndarray, C: float, context: Context, penalty: Penalty | None
) -> tuple[np.ndarray, np.ndarray]:
    """The summed cross-entropy plus |weights|^2 / 2C. All questions share free intercepts.

    The rows of `x` after those of `targets` are the penalty's.
    """
    from scipy.optimize import minimize

    options, answered = targets.shape[2], targets.sum(axis=2, keepdims=True)
    # Two options split one vector between them, which halves its squared length.
    decay = (2 if options == 2 else 1) / C

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        intercepts, weights = flat[:options], flat[options:].reshape(x.shape[1], -1)
        logits = (x @ weights).reshape(len(x), *targets.shape[1:]) + intercepts
        logits, unlabelled = np.split(logits - logits.max(axis=2, keepdims=True), [len(targets)])
        odds = np.exp(logits)
        totals = odds.sum(axis=2, keepdims=True)
        loss = np.vdot(answered, np.log(totals)) - np.vdot(targets, logits)
        errors = odds * (answered / totals) - targets
        if penalty:
            views = unlabelled.reshape(len(penalty.views), -1, options)
            total, slopes = penalised(penalty.name, views)
            # The loss is summed, so the mean penalty counts once for each labelled row.
            share = penalty.weight * answered.sum() / views.shape[1]
            loss += share * total
            errors = np.concatenate([errors, share * slopes.reshape(unlabelled.shape)])
        gradient = x.T @ errors.reshape(len(x), -1) + decay * weights
        loss += decay / 2 * np.vdot(weights, weights)
        return loss, np.append(errors.sum(axis=(0, 1)), gradient)

    start = np.zeros(options + x.shape[1] * targets[0].size)
    stop = {"gtol": TOLERANCE * len(targets), "ftol": 0, "maxiter": 1000, "maxcor": MEMORY}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options=stop)
    context.declare(flops=(4 * len(x) * found.nfev + 8 * MEMORY * found.nit) * start.size)
    return found.x[options:].reshape(x.shape[1], -1), found.x[:options]


def penalised(name: str, logits: np.ndarray) -> tuple[float, np.ndarray]:
    """A regulariser's sum over the rows of [views, rows, options], and its gradient."""
    if name == "squared_output":
        centred, options = logits - logits.mean(axis=2, keepdims=True), logits.shape[2]
        return np.vdot(centred, centred) / options, 2 * centred / options
    logs = logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)
    shares = np.exp(logs)
    if name == "entropy":
        total, by_share = -np.vdot(shares, logs), -logs
    else:
        gaps = shares[0] - shares[1]
        total, by_share = np.vdot(gaps, gaps), 2 * np.stack([gaps, -gaps])
    return total, shares * (by_share - (shares * by_share).sum(axis=2, keepdims=True))
