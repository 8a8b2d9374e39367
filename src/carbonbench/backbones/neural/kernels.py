"""oneDNN's matrix products for linear layers, where they beat torch's default."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# Packing keeps a second copy of each weight. Past this size, memory matters more than its gain.
MAX_PACKED_PARAMETERS = 1_000_000_000
TYPICAL_ROWS = 256  # a hint for the packed layout; any number of rows works
# Each number of rows gets code of its own, of about half a megabyte. Torch and oneDNN would each
# keep the last 1,024, and a worker would swell. Making one again takes half a millisecond.
KEPT_SHAPES = 64


def use_fastest_linears(model: Any) -> str:
    """Returns the name of the kernels chosen. With AVX2 alone, the default is as fast."""
    if (
        (model.device.type, model.dtype) != ("cpu", torch.float32)
        or torch.backends.cpu.get_cpu_capability() != "AVX512"
        or not torch.backends.mkldnn.is_available()
    ):
        return "torch"
    use_onednn(model)
    return "onednn"


def use_onednn(model: Any) -> None:
    use_onednn_in(model.modules(), pack=model.num_parameters() <= MAX_PACKED_PARAMETERS)


def use_onednn_in(layers: Iterable[Any], pack: bool) -> None:
    for variable in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(variable, str(KEPT_SHAPES))  # read at the first product
    for layer in layers:
        if type(layer) in (nn.Linear, Conv1D):
            layer.forward = _OneDnnLinear(layer, pack)


class _OneDnnLinear:
    """Stands in for a layer's `forward`, and leaves the layer and its weights as they are."""

    def __init__(self, layer: Any, pack: bool) -> None:
        self._layer, self._pack = layer, pack
        self._packed: dict[bool, Tensor] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        layer = self._layer
        weight = layer.weight.T if type(layer) is Conv1D else layer.weight  # [outputs, inputs]
        operands = inputs, weight, layer.bias
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands):
            return _Product.apply(*operands, self)
        return _product(inputs, self.laid_out(weight, transposed=False), layer.bias)

    def laid_out(self, weight: Tensor, transposed: bool) -> Tensor:
        """A frozen weight is packed once. A copy of one that is trained would go stale."""
        if self._layer.weight.requires_grad or not self._pack:
            self._packed.clear()
            return weight.T if transposed else weight
        if transposed not in self._packed:
            plain = (weight.T if transposed else weight).contiguous()
            self._packed[transposed] = torch.ops.mkldnn._reorder_linear_weight(plain, TYPICAL_ROWS)
        return self._packed[transposed]


class _Product(torch.autograd.Function):
    """oneDNN's product has no derivative of its own."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Any, linear: Any) -> Tensor:
        ctx.linear = linear
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return _product(inputs, linear.laid_out(weight, transposed=False), bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), rows = ctx.saved_tensors, gradient.reshape(-1, gradient.shape[-1])
        of_inputs, of_weight, of_bias, _ = ctx.needs_input_grad
        return (
            _product(gradient, ctx.linear.laid_out(weight, transposed=True)) if of_inputs else None,
            _summed_outer(rows, inputs.reshape(len(rows), -1)) if of_weight else None,
            rows.sum(0) if of_bias else None,
            None,
        )


def _summed_outer(left: Tensor, right: Tensor) -> Tensor:
    """left' right. A tall and thin result, such as LoRA's B, is far quicker to get on its side."""
    if left.shape[1] > 8 * right.shape[1]:
        return _product(right.T, left.T).T
    return _product(left.T, right.T)


def _product(inputs: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
