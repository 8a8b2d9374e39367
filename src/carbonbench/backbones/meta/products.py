"""Linear layers and convolutions that bill every product they run, at any order of derivative.

A layer ties three tensors together: its inputs, its weight and the gradient of its outputs. Each of
its products gives one from the other two, at the same cost, and its derivatives are the other two
products. So autograd needs nothing else, however often it differentiates.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from carbonbench.metering.ledger import Ledger

INPUTS, WEIGHT, OUTPUTS = range(3)
# From which of the three is wanted, and all three, of which that one gives only a shape.
Product = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def billed(
    product: Product, inputs: Tensor, weight: Tensor, ledger: Ledger, fast_paths: bool
) -> Tensor:
    """The layer's outputs. With the fast paths off, torch's own backward pass runs, unseen."""
    if fast_paths:
        return _BilledProduct.apply(product, ledger, OUTPUTS, inputs, weight, None)
    outputs = product(OUTPUTS, inputs, weight, inputs)
    ledger.declare(flops=None if outputs.requires_grad else _flops(inputs, weight))
    return outputs


def _flops(inputs: Tensor, weight: Tensor) -> int:
    return 2 * (inputs.numel() // inputs.shape[1]) * weight.numel()


def matrix_product(wanted: int, rows: Tensor, weight: Tensor, outputs: Tensor) -> Tensor:
    """Of [rows, inputs] and [outputs, inputs]."""
    if wanted == OUTPUTS:
        return rows @ weight.T
    return outputs @ weight if wanted == INPUTS else outputs.T @ rows


def convolution(wanted: int, maps: Tensor, weight: Tensor, outputs: Tensor) -> Tensor:
    """3 x 3, padded to keep the maps' size."""
    if wanted == OUTPUTS:
        return functional.conv2d(maps, weight, padding=1)
    ones, mask = [1, 1], [wanted == INPUTS, wanted == WEIGHT, False]
    return torch.ops.aten.convolution_backward(
        outputs, maps, weight, None, ones, ones, ones, False, [0, 0], 1, mask
    )[wanted]


class _BilledProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, product: Product, ledger: Ledger, wanted: int, *three: Tensor) -> Tensor:
        ctx.product, ctx.ledger, ctx.wanted = product, ledger, wanted
        ctx.save_for_backward(*three)
        ledger.declare(flops=_flops(three[INPUTS], three[WEIGHT]))
        return product(wanted, *three)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        three = list(ctx.saved_tensors)
        three[ctx.wanted] = gradient

        def of(slot: int) -> Tensor:
            given = [part.detach() if at == slot else part for at, part in enumerate(three)]
            return _BilledProduct.apply(ctx.product, ctx.ledger, slot, *given)

        needed = ctx.needs_input_grad[3:]
        return None, None, None, *(of(slot) if needed[slot] else None for slot in range(3))
