"""A table's columns, each in standard deviations from its mean in the episode's support."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from carbonbench.backbones.identity import FLOPS_PER_VALUE, Identity
from carbonbench.core.types import Support

FLOPS_TO_FIT, FLOPS_TO_SCALE = 4, 2  # a value


class Standardised(Identity):
    _support: list[Any]
    _scale: dict[str, np.ndarray] | None = None

    def begin_episode(self, support: Support) -> None:
        self._support, self._scale = list(support.inputs), None

    def embed(self, inputs: Iterable[Any], unit: bool = True) -> np.ndarray:
        """[inputs, features + 1]. The last column is constant, so unit length loses nothing."""
        with self.ledger.span("embedding"):
            rows, scale = self._rows(inputs), self.learned()
            self.ledger.count(tokens=0, flops=(FLOPS_TO_SCALE + FLOPS_PER_VALUE * unit) * rows.size)
            rows = (rows - scale["mean"]) * scale["factor"]
            rows = np.column_stack([rows, np.full(len(rows), unit * rows.shape[1] ** 0.5)])
            return self._of_unit_length(rows) if unit else rows

    def learned(self) -> dict[str, np.ndarray]:
        if self._scale is None:
            rows = self._rows(self._support)
            self.ledger.count(tokens=0, flops=FLOPS_TO_FIT * rows.size)
            # A column that is constant in the support teaches nothing, and has no known scale.
            varies, spread = np.ptp(rows, axis=0) > 0, rows.std(axis=0)
            factor = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
            self._scale = {"mean": rows.mean(axis=0), "factor": factor}
        return self._scale

    def recall(self, learned: dict[str, np.ndarray]) -> None:
        self._scale = learned

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"recipe": {"scaling": "standardised on the support"}}
