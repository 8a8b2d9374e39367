"""SimpleShot (Wang et al., 2019): the class whose mean embedding is nearest by cosine."""

import numpy as np

from carbonbench.methods.common.linear import Linear, LinearMethod, unit_length


class SimpleShot(LinearMethod):
    needs_classes = True

    def fit(self, features: np.ndarray, targets: np.ndarray) -> Linear:
        """Each option's mean, at unit length. One with no example has a cosine of 0."""
        sums = np.tensordot(features.T, targets.astype(features.dtype), axes=1)
        self.context.declare(flops=2 * len(features) * sums.size + 3 * sums.size)
        return Linear(unit_length(sums, axis=0))

    def apply(self, linear: Linear, features: np.ndarray) -> np.ndarray:
        if not self.knobs.normalise:
            self.context.declare(flops=3 * features.size)
            features = unit_length(features)
        return super().apply(linear, features)
