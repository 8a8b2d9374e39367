"""A user's backbone as methods meet it: batched, billed, and with each answer checked."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, final

import numpy as np

from carbonbench.backbones.base import LearnableByHead, as_inputs
from carbonbench.backbones.batching import runs
from carbonbench.backbones.capabilities import Description, Matrix
from carbonbench.backbones.plugin import load_backbone
from carbonbench.core.errors import UserError, counted
from carbonbench.runtime.predict import unit_length

# As a share of a row's length: more than half precision or quantising moves it. A run stops only
# at this, and `check` at less.
BEYOND_ROUNDING = 0.1
TRIED_ALONE = 3  # inputs, once a worker


class BrokenBackbone(UserError):
    """A fault of the plug-in, and not of one input."""


@final
class Plugged(LearnableByHead):
    _width: int | None = None
    _is_tried = False

    def load(self) -> None:
        self.plugin = plugin = load_backbone(self.spec.plugin).cls()
        plugin.device, plugin.precision = self.runtime.device, self.runtime.precision
        plugin._paths = self.spec.paths
        plugin.load()

    def embed(self, inputs: Iterable[Any], unit: bool = True) -> Matrix:
        given = as_inputs(inputs, object, "inputs")
        with self.ledger.span("embedding"):
            rows = self.rows_of(given)
            with self.ledger.unbilled():
                if not self._is_tried:
                    self.check_alone(given[:TRIED_ALONE], rows, BEYOND_ROUNDING)
                    self._is_tried = len(given) > 1
                tokens, flops = self.declared("tokens", given), self.declared("flops", given)
            self.ledger.count(
                tokens=tokens, tokens_stateless=tokens, flops=flops, forward_passes=None
            )
            return unit_length(rows) if unit else rows

    def rows_of(self, inputs: Sequence[Any]) -> Matrix:
        """Not billed. They are a copy, since a plug-in may keep what it returns."""
        return np.concatenate([self._embedded(batch) for batch in self._batches(inputs)])

    def declared(self, cost: str, inputs: Sequence[Any]) -> float | None:
        amounts = list(map(getattr(self.plugin, cost), self._batches(inputs)))
        for amount in amounts:
            if not (amount is None or (isinstance(amount, Real) and 0 <= float(amount) < math.inf)):
                fix = "Return one number from 0 up for all the inputs, or None if it is unknown."
                raise self._broken(f"gives {amount!r:.40} as its `{cost}`.", fix)
        return None if None in amounts else sum(amounts)

    def check_alone(self, inputs: Sequence[Any], rows: Matrix, tolerance: float) -> None:
        """Each input by itself must give the row that it was given among others."""
        for given, row in zip(inputs, rows, strict=False):
            if (moved := gap(row, alone := self.rows_of([given]))) <= tolerance:
                continue
            if (again := gap(alone, self.rows_of([given]))) > tolerance:
                raise self._broken(
                    f"gives a different answer each time: a row moved by {again:.1%}.",
                    "Turn dropout and augmentation off, as with `model.eval()`.",
                )
            raise self._broken(
                f"gives an answer that depends on the batch: alone, a row moved by {moved:.1%}.",
                "Mask the padding, call `model.eval()`, and fit or scale nothing on the inputs.",
            )

    def describe(self) -> Description:
        return Description(
            tokenizer=self.name if self._defines("tokens") else None,
            recipe={},
            flop_estimator="declared" if self._defines("flops") else None,
            path="plug-in",
        )

    def _defines(self, name: str) -> bool:
        return not getattr(self.plugin, name).__qualname__.startswith("BackbonePlugin.")

    def _batches(self, inputs: Sequence[Any]) -> Iterable[list[Any]]:
        return runs(inputs, lambda _: 1, self.plugin.batch_size)

    def _embedded(self, batch: list[Any]) -> Matrix:
        returned = self.plugin.embed(list(batch))
        rows, width = _as_array(returned), self._width
        if rows is None:
            cause = f"returns {type(returned).__name__}, which is no dense array of real numbers."
            raise self._broken(cause, "Return one of the shape [inputs, width].")
        if rows.ndim != 2 or not rows.size or rows.shape != (len(batch), width or rows.shape[1]):
            raise self._broken(
                f"returns the shape {list(rows.shape)} for {counted(len(batch), 'input')}.",
                f"Return [{len(batch)}, {width or 'width'}]: a row an input, always of one width.",
            )
        if not (finite := np.isfinite(rows).all(axis=1)).all():
            raise UserError(
                f"The backbone '{self.name}' returns NaN or infinity for "
                f"{batch[finite.argmin()]!r:.60}.",
                "Look for a division by zero, or an overflow in half precision.",
            )
        self._width = rows.shape[1]
        return rows

    def _broken(self, cause: str, fix: str) -> BrokenBackbone:
        return BrokenBackbone(f"The backbone '{self.name}' {cause}", fix)


def check_loads_alike(name: str, rows: Matrix, again: Matrix, tolerance: float) -> None:
    """Of the same inputs, from two instances. Their rows meet in one episode, through a table."""
    if rows.shape != again.shape or gap(rows, again) > tolerance:
        raise BrokenBackbone(
            f"The backbone '{name}' gives other answers each time that it is loaded.",
            "Load all of its weights, or seed those that are random.",
        )


def gap(rows: Matrix, others: Matrix) -> float:
    """The most that a row has moved, as a share of its length."""
    lengths = np.maximum(np.linalg.norm(rows, axis=-1), np.linalg.norm(others, axis=-1))
    return float((np.linalg.norm(rows - others, axis=-1) / (lengths + (lengths == 0))).max())


def _as_array(returned: Any) -> np.ndarray | None:
    if hasattr(returned, "detach"):  # a tensor, on any device and of any precision
        returned = returned.detach().cpu().float()
    try:
        rows = np.asarray(returned)
    except (TypeError, ValueError, RuntimeError):
        return None
    if rows.dtype.kind not in "biuf":
        return None
    return rows.astype(np.float64 if rows.dtype == np.float64 else np.float32)
