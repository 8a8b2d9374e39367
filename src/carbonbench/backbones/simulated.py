"""The simulator's frozen models. Nothing in them depends on a task's shift.

They embed an input as z, never scaled to unit length, since the truth is linear in z itself.
"""

from collections.abc import Iterable
from typing import Any, final

import numpy as np

from carbonbench.backbones.base import Backbone
from carbonbench.backbones.capabilities import CanEmbed, Description, HasHiddenState, Matrix
from carbonbench.backbones.numeric import as_rows
from carbonbench.core.simulator_settings import SHARPNESS
from carbonbench.core.types import Support


class Simulated(Backbone, CanEmbed, HasHiddenState):
    def begin_episode(self, support: Support) -> None:
        self._ways, self._range = len(support.classes), support.range
        self.gives_logits = self._ways > 0
        self.curvature = 0.5 if self.gives_logits else 1.0  # Böhning's (1992) for cross-entropy

    def residuals(self, estimates: Matrix, targets: Matrix) -> Matrix:
        if not self.gives_logits:
            return targets - estimates
        odds = np.exp(estimates - estimates.max(axis=2, keepdims=True))
        return targets - odds / odds.sum(axis=2, keepdims=True)

    def describe(self) -> Description:
        return super().describe() | {"recipe": {"scaling": "none"}}

    def _rows(self, inputs: Iterable[Any]) -> Matrix:
        with self.ledger.span("embedding"):
            rows = as_rows(inputs)
            self.ledger.count(tokens=0, flops=0)
            return rows

    def _as_shares(self, values: Matrix) -> Matrix:
        assert self._range, "a regression declares its range"
        shares = (values - self._range[0]) / (self._range[1] - self._range[0])
        return np.stack([1 - shares, shares], axis=2)


@final
class SimulatedBottleneck(Simulated):
    """The input is (z, v). Its features are z alone, and its head predicts 0."""

    def embed(self, inputs: Iterable[Any], unit: bool = True) -> Matrix:
        return np.hsplit(self._rows(inputs), 2)[0]

    def hidden(self, inputs: Iterable[Any]) -> Matrix:
        return np.hsplit(self._rows(inputs), 2)[1]

    def head(self, features: Matrix) -> Matrix:
        return self._as_shares(np.zeros_like(features))


@final
class SimulatedLinear(Simulated):
    """The input is z, which an adapter reads too. Its head is right where there is no shift."""

    def embed(self, inputs: Iterable[Any], unit: bool = True) -> Matrix:
        return self._rows(inputs)

    def hidden(self, inputs: Iterable[Any]) -> Matrix:
        return self._rows(inputs)

    def head(self, features: Matrix) -> Matrix:
        if self.gives_logits:
            return SHARPNESS * features[:, None, : self._ways]
        return self._as_shares(features[:, :1])
