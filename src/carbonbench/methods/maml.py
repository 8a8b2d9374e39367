"""MAML (Finn et al., 2017): weights from which a few steps of gradient descent learn a task.

Meta-training differentiates through those steps. Classes come in any order and number, so the
linear head starts each episode at zero, which favours none.
"""

import math
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from carbonbench.core.settings import Count, Positive, PositiveCount
from carbonbench.methods.base import DevUse
from carbonbench.methods.common.meta import MetaKnobs, MetaMethod, OuterKnobs, cross_entropy

if TYPE_CHECKING:
    from torch import Tensor

# The share of `lr` that a step takes, from the share of the steps that came before it.
SCHEDULES = {
    "constant": lambda _: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


class MamlTraining(OuterKnobs):
    steps: Annotated[PositiveCount, Field(le=100)] = 2
    """Inner steps in meta-training."""


class Adapted(NamedTuple):
    body: list["Tensor"]
    head: list["Tensor"]  # [questions, options, width] and [questions, options]
    moments: list["Tensor"]


class Maml(MetaMethod[Adapted]):
    version = 1
    tunes = True
    main_knob = "steps"
    second_order: ClassVar[bool] = True
    adapts_body: ClassVar[bool] = True

    class Knobs(MetaKnobs):
        steps: Count = 5
        """Inner steps in an episode. Configs that differ only in it share one training."""
        # Chosen over 1 on dev alphabets of Omniglot, as benchmarks/meta_settings.py compares knobs.
        lr: Positive = 0.3
        """The inner rate, in meta-training too."""
        schedule: Literal["constant", "linear", "cosine"] = "constant"
        """How the inner rate falls towards 0 over the steps."""
        meta_train: MamlTraining = MamlTraining()
        """The training on dev."""

    @classmethod
    def dev_use(cls, knobs: Knobs) -> DevUse:
        return knobs.meta_train.use(ignores=("steps",))

    def fit(self, support: "Tensor", targets: "Tensor") -> Adapted:
        steps = self.knobs.steps
        moves_body = self.adapts_body and steps > 1
        body = [weight.detach().requires_grad_(moves_body) for weight in self.network.weights]
        with self.network.ledger.span("tuning"):
            adapted = self.descend(body, support, targets, steps, second_order=False)
        moved = adapted.head * (steps > 0) + adapted.body * moves_body
        self.context.declare(params=sum(weight.numel() for weight in moved))
        self._note(adapted, moves_body)
        return Adapted(*([values.detach() for values in part] for part in adapted))

    def logits(self, queries: "Tensor", fitted: Adapted) -> "Tensor":
        return self.classify(
            self.network.on_queries(fitted.body, queries, fitted.moments), fitted.head
        )

    def learning_logits(self, support: "Tensor", targets: "Tensor", queries: "Tensor") -> "Tensor":
        body, steps = self.network.weights, self.knobs.meta_train.steps
        return self.logits(queries, self.descend(body, support, targets, steps, self.second_order))

    def descend(
        self,
        body: list["Tensor"],
        support: "Tensor",
        targets: "Tensor",
        steps: int,
        second_order: bool,
    ) -> Adapted:
        """The inner loop."""
        import torch

        features, moments = self.network.on_support(body, support)
        shapes = (*targets.shape[1:], features.shape[1]), targets.shape[1:]
        head = [features.new_zeros(shape, requires_grad=True) for shape in shapes]
        for step in range(steps):
            # A head of zeros sends no gradient back, so the body first moves in the second step.
            moves_body = self.adapts_body and step > 0
            weights = head + body * moves_body
            loss = cross_entropy(self.classify(features, head), targets)
            self.context.note(support_loss=loss.detach().item)
            gradients = torch.autograd.grad(
                loss, weights, retain_graph=True, create_graph=second_order
            )
            rate = self.knobs.lr * SCHEDULES[self.knobs.schedule](step / steps)
            moved = [w.sub(g, alpha=rate) for w, g in zip(weights, gradients, strict=True)]
            head = moved[:2]
            if moves_body:
                body = moved[2:]
                features, moments = self.network.on_support(body, support)
        return Adapted(body, head, moments)

    def _note(self, adapted: Adapted, moves_body: bool) -> None:
        """What the proxy cost and a PAC-Bayes gate read."""
        start, body, head = self.network.weights, adapted.body, adapted.head
        rank_one = sum(len(w) + w[0].numel() for w in start if w.dim() > 1)
        trained = sum(weight.numel() for weight in (body if moves_body else head))

        def distance() -> float:
            moves = [*head, *(now - then for now, then in zip(body, start, strict=True))]
            return sum(float(move.detach().square().sum()) for move in moves)

        if steps := self.knobs.steps:
            self.context.note(rank=trained / rank_one, steps=steps, weight_distance=distance)

    def classify(self, features: "Tensor", head: list["Tensor"]) -> "Tensor":
        weight, bias = head
        return self.network.product(features, weight.flatten(0, 1)).unflatten(1, bias.shape) + bias
