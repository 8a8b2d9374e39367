"""Whitening that is damped, since an episode has fewer rows than its features have dimensions."""

from typing import NamedTuple

import numpy as np

from carbonbench.methods.base import Context


class Whitening(NamedTuple):
    """x -> scale x (I + S / (damping tr S))^-1/2, for a covariance S. It keeps tr S."""

    axes: np.ndarray  # [width, directions]: S's eigenvectors
    losses: np.ndarray  # [directions]: the share of its length that each loses
    scale: np.ndarray

    def apply(self, features: np.ndarray, context: Context) -> np.ndarray:
        context.declare(flops=4 * len(features) * self.axes.size + 2 * features.size)
        return self.scale * (features - (features @ self.axes * self.losses) @ self.axes.T)


def fit_whitening(features: np.ndarray, damping: float, context: Context) -> Whitening | None:
    """None if the rows are all alike."""
    if not np.ptp(features, axis=0).any():
        return None
    small, large = sorted(features.shape)
    context.declare(flops=6 * large * small**2 + 20 * small**3)  # a thin SVD, by Golub and Van Loan
    centred = features - features.mean(axis=0, dtype=float)
    _, lengths, axes = np.linalg.svd(centred, full_matrices=False)
    shares = lengths**2 / (lengths**2).sum()
    kept = (1 + shares / damping) ** -0.5
    return Whitening(axes.T, 1 - kept, np.asarray((shares @ kept**2) ** -0.5))
