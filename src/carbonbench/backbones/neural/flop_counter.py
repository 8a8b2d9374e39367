"""Torch's count of each matrix product that runs, for models that have no formula."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry, sdpa_flop_count
from transformers import PreTrainedModel

# Products that torch's table lacks, each of its first argument's rows with a weight: those of
# experts, and oneDNN's.
_ROW_PRODUCTS = {"_grouped_mm", "grouped_mm_fallback", "_linear_pointwise"}
_BIAS_FIRST = {"addmm", "baddbmm"}


class OperatorCounter(TorchDispatchMode):
    """Switches itself on while the model, or a stack inside it, runs forward.

    Unlike torch's own `FlopCounterMode`, it bills the backward pass with the forward one, and it
    sees fused attention on a CPU.
    """

    def __init__(self, model: Any, bill: Callable[[int], None]) -> None:
        super().__init__()
        self._bill, self._depth, self._recording = bill, 0, False
        for module in model.modules():
            if isinstance(module, PreTrainedModel):
                module.register_forward_pre_hook(self._start)
                module.register_forward_hook(self._stop, always_call=True)

    @property
    def is_on(self) -> bool:
        return self._depth > 0

    def _start(self, *_: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self._recording = torch.is_grad_enabled()
            self.__enter__()

    def _stop(self, *_: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            self.__exit__(None, None, None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operator = kwargs or {}, func.overloadpacket
        # In inference mode, operators such as `linear` arrive before they are broken down.
        if operator not in flop_registry and func._can_decompose():
            with self:
                return func.decompose(*args, **kwargs)
        result = func(*args, **kwargs)
        name = operator.__name__
        if name == "_scaled_dot_product_flash_attention_for_cpu":
            flops = sdpa_flop_count(*(operand.shape for operand in args[:3]))
        elif name in _ROW_PRODUCTS:
            flops = 2 * args[0].numel() * result.shape[-1]
        elif operator in flop_registry:
            flops = flop_registry[operator](*args, **kwargs, out_val=result)
        else:
            return result
        self._bill(flops * (1 + self._recording * _gradients(name, args)))
        return result


def _gradients(name: str, args: Any) -> int:
    """Backward repeats a product for each operand that needs a gradient."""
    if "attention" in name:
        return 2 * any(operand.requires_grad for operand in args[:3])
    return sum(
        operand.requires_grad for operand in (args[1:3] if name in _BIAS_FIRST else args[:2])
    )
