"""`conv4`, with all of its weights to be meta-learned."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from carbonbench.backbones.meta.learnable import SQUARED_LENGTH, Learnable, Moments, Weights
from carbonbench.backbones.meta.products import convolve

if TYPE_CHECKING:
    from carbonbench.backbones.encoders.conv4 import Conv4

EPSILON = 1e-5  # as in torch's batch norm
# From a block's number, its convolution's output, and its norm's scale and shift, to pooled maps.
Norm = Callable[[int, Tensor, Tensor, Tensor], Tensor]


class LearnableConv4(Learnable):
    """An item is an image's bytes, at the network's size. The backbone's model stays as it is."""

    reads_by_model = False
    default_rate = 5e-3

    def __init__(self, backbone: "Conv4") -> None:
        super().__init__(backbone.ledger, backbone.runtime.device)
        self._backbone = backbone

    def read(self, inputs: Sequence[Any]) -> list[Tensor]:
        with self.ledger.span("embedding"):
            return self._backbone.squares(inputs)

    def batch(self, items: Sequence[Tensor]) -> Tensor:
        return self._backbone.standardised(torch.stack(list(items)).to(self.device))

    def start(self, item: Tensor) -> None:
        layers = [(block[0], block[1]) for block in self._backbone.model.blocks]
        weights = (w for conv, norm in layers for w in (conv.weight, norm.weight, norm.bias))
        self.weights = list(map(self._placed, weights))
        running = (s for _, norm in layers for s in (norm.running_mean, norm.running_var))
        self.statistics = list(map(self._placed, running))

    def embed(self, batch: Tensor, learning: bool = False) -> Tensor:
        """Ordinary batch norm, which keeps running statistics."""

        def norm(block: int, maps: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
            mean, variance = self.statistics[2 * block : 2 * block + 2]
            return _pooled(functional.batch_norm(maps, mean, variance, scale, shift, learning))

        return self._passes(self.weights, batch, norm, whole=learning) / 2

    def on_support(self, weights: Weights, batch: Tensor) -> tuple[Tensor, Moments]:
        """It normalises after pooling, which is a quarter of the work, and was more accurate."""
        moments: Moments = []

        def norm(block: int, maps: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
            maps = _pooled(maps)
            mean = maps.mean((0, 2, 3), keepdim=True)
            centred = maps - mean
            variance = centred.square().mean((0, 2, 3), keepdim=True)
            moments.extend([mean, (variance + EPSILON).rsqrt()])
            return torch.addcmul(shift[:, None, None], centred, scale[:, None, None] * moments[-1])

        return self._passes(weights, batch, norm, whole=True), moments

    def on_queries(self, weights: Weights, batch: Tensor, moments: Moments) -> Tensor:
        def norm(block: int, maps: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
            mean, inverse_spread = moments[2 * block : 2 * block + 2]
            scale = scale[:, None, None] * inverse_spread
            return torch.addcmul(shift[:, None, None] - mean * scale, _pooled(maps), scale)

        return self._passes(weights, batch, norm, whole=False)

    def _passes(self, weights: Weights, batch: Tensor, norm: Norm, whole: bool) -> Tensor:
        each = self._backbone.size(batch[0])
        size = len(batch) if whole else max(self._backbone.batch_tokens // each, 1)
        with self.ledger.span("tuning" if torch.is_grad_enabled() else "embedding"):
            return torch.cat([self._pass(weights, part, norm) for part in batch.split(size)])

    def _pass(self, weights: Weights, maps: Tensor, norm: Norm) -> Tensor:
        backbone, tokens = self._backbone, len(maps) * self._backbone.size(maps[0])
        for block in range(len(weights) // 3):
            kernel, scale, shift = weights[3 * block : 3 * block + 3]
            # Only the convolutions run at a lower precision, which would lose small updates.
            maps = convolve(maps.to(backbone.dtype), kernel.to(backbone.dtype), self.ledger)
            maps = norm(block, maps.to(kernel.dtype), scale, shift).relu()
            if rotation := backbone.rotations.get(block + 1):
                maps = rotation.after_block(backbone.model, (), maps)
        rows = backbone.turned(maps.flatten(1))
        flops = backbone.meter.take()  # of a rotation
        self.ledger.count(tokens=tokens, tokens_stateless=tokens, flops=flops, forward_passes=1)
        # A ReLU leaves half of a unit variance.
        rows = rows * math.sqrt(2 * SQUARED_LENGTH / rows.shape[1])
        if rows.requires_grad:
            rows.register_hook(lambda _: self.ledger.declare(backward_passes=1))
        return rows


def _pooled(maps: Tensor) -> Tensor:
    return functional.max_pool2d(maps, 2)
