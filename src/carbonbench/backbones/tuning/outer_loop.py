"""The outer loop on dev: an optimiser whose state fits a checkpoint, and learned tuning starts."""

import math
from collections.abc import Iterable
from typing import TypedDict

import torch
from torch import Tensor

from carbonbench.backbones.capabilities import Matrix, Tuner
from carbonbench.backbones.tuning.training import TuningPlan
from carbonbench.core.errors import UserError
from carbonbench.episodes.dev import Dev
from carbonbench.families.base import Family

MAX_GRADIENT_NORM = 10.0


class SavedLoop(TypedDict):
    weights: list[Matrix]
    adam: list[dict[str, Matrix]]  # each weight's moments and step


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

    def save(self) -> SavedLoop:
        moments = [self._adam.state.get(weight, {}) for weight in self._weights]
        return {
            "weights": list(map(as_array, self._weights)),
            "adam": [{name: as_array(value) for name, value in own.items()} for own in moments],
        }

    @torch.no_grad()
    def restore(self, state: SavedLoop) -> None:
        for weight, saved, own in zip(self._weights, state["weights"], state["adam"], strict=True):
            weight.copy_(torch.tensor(saved))
            # Fused Adam reads a moment in its weight's memory layout.
            self._adam.state[weight] = {
                name: torch.tensor(value, device=weight.device)
                if name == "step"
                else torch.empty_like(weight).copy_(torch.tensor(value))
                for name, value in own.items()
            }


def learn_start(
    tuner: Tuner, dev: Dev, family: Family, inner: TuningPlan, rate: float
) -> list[Matrix]:
    """First-order MAML (Finn et al., 2017), from the weights as they are.

    An update tunes on one episode's support, and moves the start by the queries' gradient at the
    tuned weights. With no inner steps, that is ordinary training on the queries.
    """
    start = tuner.copy_of_weights()
    loop = OuterLoop(start, rate, dev.episodes)
    for index in dev.steps(dev.episodes, loop.save, loop.restore):
        support, queries = dev.episode(index)
        tuner.start_from(start)
        tuned = tuner.fit(support, family, inner)
        gradients = tuner.gradients(tuned.state, queries, family)
        for weight, gradient in zip(start, gradients, strict=True):
            weight.grad = gradient
        loop.step(index)
    return [weight.cpu().numpy() for weight in start]


def as_array(values: Tensor) -> Matrix:
    """A copy in fp32."""
    return values.detach().to("cpu", torch.float32, copy=True).numpy()
