"""Numeric features, such as a table's columns or a user's own embeddings, used as they are."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from carbonbench.backbones.base import Backbone
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core.types import Support
from carbonbench.metering.ledger import Ledger

FLOPS_PER_VALUE = 3  # a square, a sum and a division


class Identity(Backbone):
    def __init__(self, spec: BackboneSpec, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(ledger)
        threadpool_limits(runtime.threads)

    def begin_episode(self, support: Support) -> None:
        """It remembers nothing."""

    def embed(self, inputs: Iterable[Any], unit: bool = True) -> np.ndarray:
        """[inputs, features + 1]. The last column gives a row of zeros its unit length."""
        with self.ledger.span("embedding"):
            rows = self._rows(inputs)
            self.ledger.count(tokens=0, flops=FLOPS_PER_VALUE * rows.size * unit)
            rows = np.column_stack([rows, ~rows.any(axis=1) & unit])
            return self._of_unit_length(rows) if unit else rows

    def _rows(self, inputs: Iterable[Any]) -> np.ndarray:
        rows = np.array(list(inputs), dtype=np.float64)
        if rows.ndim != 2:
            raise TypeError("The inputs must be a list of one or more rows of numbers.")
        return rows

    def _of_unit_length(self, rows: np.ndarray) -> np.ndarray:
        rows /= np.abs(rows).max(axis=1, keepdims=True)  # squares of any size stay finite
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    def describe(self) -> dict[str, Any]:
        recipe = {"scaling": "unit length"}
        return {"tokenizer": None, "recipe": recipe, "flop_estimator": "analytic", "path": "dense"}
