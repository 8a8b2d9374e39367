"""The optimiser of training on dev, whose whole state fits a checkpoint."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from carbonbench.core.errors import UserError

MAX_GRADIENT_NORM = 10.0


class OuterLoop:
    """Adam on clipped gradients, at a rate that falls along a half cosine in `count` steps."""

    def __init__(self, weights: Iterable[Tensor], lr: float, count: int) -> None:
        self._weights, self._lr, self._count = list(weights), lr, count
        self._adam = torch.optim.Adam(self._weights, lr=lr, fused=True)

    def step(self, index: int) -> None:
        """Applies and clears the gradients that the weights hold."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM, foreach=True)
        if not norm.isfinite():
            cause = f"The training diverged at step {index + 1:,} of {self._count:,}."
            raise UserError(cause, "Lower its rates.")
        share = (1 + math.cos(math.pi * index / self._count)) / 2
        self._adam.param_groups[0]["lr"] = share * self._lr
        self._adam.step()
        self._adam.zero_grad()

    def save(self) -> dict[str, Any]:
        moments = [self._adam.state.get(weight, {}) for weight in self._weights]
        return {
            "weights": list(map(_array, self._weights)),
            "adam": [{name: _array(value) for name, value in own.items()} for own in moments],
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        for weight, saved, own in zip(self._weights, state["weights"], state["adam"], strict=True):
            weight.copy_(torch.tensor(saved))
            # Fused Adam reads a moment in its weight's memory layout.
            self._adam.state[weight] = {
                name: torch.tensor(value, device=weight.device)
                if name == "step"
                else torch.empty_like(weight).copy_(torch.tensor(value))
                for name, value in own.items()
            }


def _array(values: Tensor) -> Any:
    return values.detach().to("cpu", torch.float32, copy=True).numpy()
