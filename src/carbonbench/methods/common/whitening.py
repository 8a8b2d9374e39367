"""Whitening that is damped, since an episode has fewer rows than its features have dimensions."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from carbonbench.methods.base import Context
from carbonbench.methods.common.sparse import Features, SparseRows, dense

# All the axes of sparse rows are as large as those rows would be if dense. So beyond this many
# cells only the leading ones are whitened, which are those that shrink most.
MOST_CELLS, LEADING_AXES = 2**24, 64


class Axes(NamedTuple):
    vectors: np.ndarray  # [width, directions]
    shares: np.ndarray  # of the total variance


class Whitening(NamedTuple):
    """x -> scale x (I + S / (damping tr S))^-1/2, for a covariance S. It keeps tr S."""

    axes: np.ndarray  # [width, directions]: S's eigenvectors
    losses: np.ndarray  # [directions]: the share of its length that each loses
    scale: np.ndarray

    def apply(self, features: Features, context: Context) -> Features:
        if isinstance(features, SparseRows) and len(self.losses) <= LEADING_AXES:
            context.declare(flops=(2 * len(self.losses) + 1) * features.size)
            return features.plus(features @ self.axes * -self.losses, self.axes.T) * self.scale
        features = dense(features)
        context.declare(flops=4 * len(features) * self.axes.size + 2 * features.size)
        return self.scale * (features - (features @ self.axes * self.losses) @ self.axes.T)


def fit_whitening(features: Features, damping: float, context: Context) -> Whitening | None:
    """None if the rows are all alike."""
    is_large = math.prod(features.shape) > MOST_CELLS and min(features.shape) > LEADING_AXES
    if is_large and isinstance(features, SparseRows):
        found = _leading_axes(features, context)
    else:
        found = _all_axes(dense(features), context)
    if found is None:
        return None
    axes, shares = found
    kept = (1 + shares / damping) ** -0.5
    return Whitening(axes, 1 - kept, np.asarray((1 - shares @ (1 - kept**2)) ** -0.5))


def _all_axes(features: np.ndarray, context: Context) -> Axes | None:
    if not np.ptp(features, axis=0).any():
        return None
    small, large = sorted(features.shape)
    context.declare(flops=6 * large * small**2 + 20 * small**3)  # a thin SVD, by Golub and Van Loan
    centred = features - features.mean(axis=0, dtype=float)
    _, lengths, axes = np.linalg.svd(centred, full_matrices=False)
    return Axes(axes.T, lengths**2 / (lengths**2).sum())


def _leading_axes(features: SparseRows, context: Context) -> Axes | None:
    from scipy.sparse.linalg import LinearOperator, svds

    x = (features - features.mean(axis=0)).astype(float)
    if not (total := x.squared_lengths(context.declare).sum()):
        return None

    def product(matrix: SparseRows, vector: np.ndarray) -> np.ndarray:
        # With Lanczos's pass over the vectors so far, which are up to twice the axes.
        context.declare(flops=2 * matrix.size + 4 * LEADING_AXES * min(x.shape))
        return matrix @ vector

    operator = LinearOperator(x.shape, partial(product, x), partial(product, x.T), dtype=float)
    _, lengths, axes = svds(operator, LEADING_AXES, tol=1e-3, rng=0)
    return Axes(np.ascontiguousarray(axes.T), lengths**2 / total)
