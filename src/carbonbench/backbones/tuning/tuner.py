"""The training loop that every tuning method shares, on every backbone and family."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from carbonbench.backbones.capabilities import Edit, Matrix, Tuner
from carbonbench.backbones.neural.kernels import use_onednn_in
from carbonbench.backbones.neural.torch_backbone import TorchBackbone
from carbonbench.backbones.tuning.adapter_sites import rank_one_size
from carbonbench.backbones.tuning.descent import Descent
from carbonbench.backbones.tuning.regularisers import batches
from carbonbench.backbones.tuning.training import TuningPlan
from carbonbench.core.errors import UserError
from carbonbench.core.types import Support
from carbonbench.families.base import Family

Tunable = TypeVar("Tunable", bound=TorchBackbone)

# The most tokens whose activations are held at once. A larger support accumulates its gradient.
TOKENS_PER_BACKWARD = 2048


class TorchTuner(Tuner, Generic[Tunable]):
    """Trains what `inject` left trainable, and can undo that.

    `parts` are the backbones that hold the models, where this one joins several.
    """

    def __init__(
        self, backbone: Tunable, inject: Edit, parts: Sequence[TorchBackbone] = ()
    ) -> None:
        if backbone.restore_weights:
            raise RuntimeError("The backbone is trainable already. Call `trainable` in `setup`.")
        self._backbone, self._ledger = backbone, backbone.ledger
        self._parts: list[TorchBackbone] = list(parts) or [backbone]
        self.weights: list[nn.Parameter] = []
        self._ties: dict[Tensor, Tensor] = {}
        rank_one = sum(rank_one_size(part.model) for part in self._parts)
        pretrained = {weight for part in self._parts for weight in part.model.parameters()}
        for part in self._parts:
            _make_trainable(part, inject)
            part.meter.watch(part.model)
            self.weights += [weight for weight in part.model.parameters() if weight.requires_grad]
            self._ties |= _broken_ties(part.model)
        if not self.weights:
            raise self._nothing_to_train()
        self._distinct: list[Tensor] = [w for w in self.weights if w not in self._ties]
        # For the proxy cost. It is LoRA's own rank, and for other methods the one of like size.
        self._rank = sum(weight.numel() for weight in self._distinct) / (rank_one or 1)
        self._start = [weight.detach().clone() for weight in self.weights]
        # An episode may draw the other weights afresh, so only these surely begin at the start.
        self._origins: dict[Tensor, Tensor] = {
            w: s for w, s in zip(self.weights, self._start, strict=True) if w in pretrained
        }
        backbone.restore_weights = self._restore

    def copy_of_weights(self) -> list[Tensor]:
        return [weight.detach().to(torch.float32, copy=True) for weight in self._distinct]

    def load_weights(self, values: Sequence["Tensor | Matrix"]) -> None:
        with self._ledger.span("tuning"):
            self._copy(values, self.weights)

    def start_from(self, values: Sequence["Tensor | Matrix"]) -> None:
        self._copy(values, self._start)
        self._restore()

    def gradients(self, state: Any, examples: Support, family: Family) -> list[Tensor]:
        descent = Descent(self.weights, self._ties, self._parts[0].dtype)
        for loss in self._losses(state, examples, family):
            descent.accumulate(loss)
        return descent.gradients()

    def draw(self, initialise: Edit, seed: int) -> None:
        with self._ledger.span("tuning"):
            torch.manual_seed(seed)
            for part in self._parts:
                initialise(part.model)

    def _restore(self) -> None:
        with self._ledger.span("tuning"), torch.no_grad():
            for weight, start in zip(self.weights, self._start, strict=True):
                weight.copy_(start)
                weight.grad = None

    @torch.no_grad()
    def _copy(self, values: Sequence["Tensor | Matrix"], targets: Sequence[Tensor]) -> None:
        """From the form of `copy_of_weights` to that of `weights`."""
        given = dict(zip(self._distinct, values, strict=True))
        for weight, target in zip(self.weights, targets, strict=True):
            target.copy_(torch.asarray(given[self._ties.get(weight, weight)], copy=True))

    @abstractmethod
    def _losses(self, state: Any, examples: Support, family: Family) -> Iterator[Tensor]:
        """The mean loss, in parts whose activations fit in memory."""

    @abstractmethod
    def _penalty(self, state: Any, name: str, views: list[list[Any]]) -> Iterator[Tensor]:
        """A regulariser's mean over a batch, in parts whose activations fit in memory."""

    def _penalties(
        self, state: Any, support: Support, training: TuningPlan
    ) -> Iterator[Iterable[Tensor]] | None:
        """Each step's weighted penalty, if there is one."""
        if not ((regulariser := training.regulariser) and support.unlabelled):
            return None
        return (
            (regulariser.weight * part for part in self._penalty(state, regulariser.name, views))
            for views in batches(support.unlabelled, regulariser)
        )

    def _train(
        self,
        losses: Callable[[], Iterable[Tensor]],
        training: TuningPlan,
        head: Iterable[nn.Parameter] = (),
        penalties: Iterator[Iterable[Tensor]] | None = None,
    ) -> list[float]:
        """Each call of `losses` gives the next step's loss, in parts.

        A penalty adds to the gradient, but not to the losses that are logged and that stop it.
        """
        if not training.rates:
            return []
        weights = [*self.weights, *head]
        self._ledger.count(params=sum(w.numel() for w in weights if w not in self._ties))
        self._ledger.note(rank=self._rank, weight_distance=self._distance_from_now(weights))
        descent = Descent(weights, self._ties, self._parts[0].dtype)
        history: list[Any] = []
        for rate, penalty in zip(training.rates, penalties or repeat(()), strict=False):
            history.append(sum(self._backward(descent, losses())))
            for part in penalty:
                descent.accumulate(part)
            descent.step(rate, training.max_gradient_norm)
            self._ledger.add_to_note("steps", 1)
            # Reading a loss waits for the device, so it is put off where nothing depends on it.
            if training.may_stop_early and training.stops_after(list(map(float, history))):
                break
        self._ledger.note(support_loss=float(history[-1]))
        return list(map(float, history))

    def _distance_from_now(self, weights: Sequence[Tensor]) -> Callable[[], float]:
        """A function that gives the squared distance by which these have since moved."""
        pairs = [
            (w.detach(), self._origins[w] if w in self._origins else w.detach().clone())
            for w in weights
            if w not in self._ties
        ]
        return lambda: float(sum((now.float() - then).square().sum() for now, then in pairs))

    def _backward(self, descent: Descent, losses: Iterable[Tensor]) -> Iterator[Tensor]:
        for loss in losses:
            descent.accumulate(loss)
            yield loss.detach()
        if not any(map(descent.has_gradient, self.weights)):
            raise self._nothing_to_train()

    def _nothing_to_train(self) -> UserError:
        return UserError(
            f"The method finds nothing to train that reaches the output of "
            f"'{self._backbone.name}'.",
            "Choose another backbone or method.",
        )


def _make_trainable(backbone: TorchBackbone, inject: Edit) -> None:
    model = backbone.model
    pretrained = set(model.modules())
    torch.manual_seed(0)  # weights that no episode draws afresh must be alike in every worker
    inject(model)
    model.eval()  # no dropout, and batch norm keeps its statistics
    added = [module for module in model.modules() if module not in pretrained]
    for module in added:  # an adapter computes in fp32
        for weight in module.parameters(recurse=False):
            weight.data = weight.data.float()
    if backbone.kernel == "onednn":
        use_onednn_in(added, pack=False)
    if not backbone.runtime.fast_paths:
        return
    vocabulary = getattr(getattr(model, "config", None), "vocab_size", torch.inf)
    for module in pretrained:
        if isinstance(module, nn.Embedding) and module.num_embeddings >= vocabulary:
            module.sparse = True  # a support holds few of the vocabulary's tokens


def _broken_ties(model: Any) -> dict[Tensor, Tensor]:
    """In half precision, an output layer that shared the embeddings has its own copy in fp32."""
    output = getattr(model, "get_output_embeddings", lambda: None)()
    if output is None or not output.weight.requires_grad:
        return {}
    table, copy = model.get_input_embeddings().weight, output.weight
    is_copy = table.dtype != copy.dtype and torch.equal(table, copy.to(table.dtype))
    return {table: copy} if is_copy and table.requires_grad else {}
