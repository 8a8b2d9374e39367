"""PT-MAP (Hu et al., 2021): features are made more Gaussian by a power, and class centres then
follow an optimal transport that gives every class as many queries."""

from typing import Annotated

import numpy as np
from pydantic import Field, StrictBool

from carbonbench.backbones.capabilities import Matrix
from carbonbench.core.settings import Count, Positive, Settings
from carbonbench.methods.common.transductive import TransductiveMethod, log_softmax
from carbonbench.runtime.predict import unit_length

_MOST_ROUNDS, _TOLERANCE = 1000, 1e-3  # of Sinkhorn's algorithm
_CHECK_EVERY = 5
_LEAST_LOGIT = -400  # below which a class's scale could overflow
Share = Annotated[float, Field(strict=True, gt=0, le=1)]


class PtMap(TransductiveMethod):
    version = 1

    class Knobs(Settings):
        power: Share = 0.5
        """Each feature's size is raised to it, and its sign is kept: the paper's beta."""
        normalise: StrictBool = True
        """After the power, features get unit length, are centred on the episode's mean, and get
        unit length again. easyfsl leaves this out."""
        steps: Count = 10
        """How often the centres move."""
        lr: Share = 0.2
        """The share of the way to its new mean that a centre moves: the paper's alpha."""
        sharpness: Positive = 10.0
        """The factor from a squared distance to a logit: the paper's lambda."""

    def assign(self, support: Matrix, labels: Matrix, queries: Matrix) -> Matrix:
        rows = self.transformed(np.concatenate([support, queries]))
        support, queries = np.split(rows, [len(support)])
        centres = self.means(labels, support)
        scales: Matrix = np.ones(len(labels))
        for _ in range(self.knobs.steps):
            log_plan, scales = self._transport(centres, queries, scales)
            weights = np.concatenate([labels, np.exp(log_plan)], axis=1, dtype=rows.dtype)
            centres += self.knobs.lr * (self.means(weights, rows) - centres)
        return self._transport(centres, queries, scales)[0]

    def transformed(self, rows: Matrix) -> Matrix:
        """The paper's features come from a ReLU. Those of other encoders have signs to keep."""
        self.context.declare(flops=(10 if self.knobs.normalise else 2) * rows.size)
        rows = np.copysign((abs(rows) + 1e-6) ** self.knobs.power, rows)
        if not self.knobs.normalise:
            return rows
        rows = unit_length(rows)
        return unit_length(rows - rows.mean(0))

    def _transport(self, centres: Matrix, queries: Matrix, scales: Matrix) -> tuple[Matrix, Matrix]:
        """The plan's logarithm and the classes' scales, by Sinkhorn's algorithm from `scales`."""
        costs = self.squared_distances(centres, queries).astype(float)
        logits = np.maximum(log_softmax(-self.knobs.sharpness * costs), _LEAST_LOGIT)
        kernel, each = np.exp(logits), len(queries) / len(centres)
        if each < 1:  # Fewer queries than classes cannot be shared out: one would tie in all.
            return logits, scales
        for rounds in range(1, _MOST_ROUNDS + 1):
            before, scales = scales, each / kernel.dot(1 / scales.dot(kernel))
            if rounds % _CHECK_EVERY == 0 and abs(scales / before - 1).max() < _TOLERANCE:
                break
        self.context.declare(flops=4 * rounds * kernel.size)
        return log_softmax(logits + np.log(scales)[:, None]), scales
