"""A score for a gate. Name it as `score: "shift_score.py:Crowding"`."""

import numpy as np

from carbonbench import ShiftScore


class Crowding(ShiftScore):
    """How often an example's nearest neighbour has another label."""

    least_shots = 2

    def score(self, seen):
        similar = seen.features @ seen.features.T
        seen.declare(flops=2 * similar.size * seen.features.shape[1])
        np.fill_diagonal(similar, -np.inf)
        labels = np.array(seen.support.labels)
        return np.mean(labels[similar.argmax(axis=1)] != labels)
