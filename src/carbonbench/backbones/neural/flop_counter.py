"""A count of each matrix product that runs, for models that have no formula.

Torch's own counter takes every operator through Python, which can cost more than the model, and
would be billed to it. Here only the products leave C++, as a formula's hooks do for linear layers.
"""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

# A dispatch key that torch leaves free, and that is on only in a thread that asks for it.
_KEY_NAME = "TESTING_ONLY_GenericMode"
_KEY: Any = torch._C._parse_dispatch_key(_KEY_NAME)
_running = threading.local()

# A product's FLOPs, and how often its backward pass repeats them.
Rule = Callable[[Any, Any], tuple[int, int]]


def _rows_by_weight(args: Any, result: Tensor) -> tuple[int, int]:
    return 2 * args[0].numel() * result.shape[-1], args[0].requires_grad + args[1].requires_grad


def _after_bias(args: Any, result: Tensor) -> tuple[int, int]:
    return _rows_by_weight(args[1:], result)


def _convolution(args: Any, result: Tensor) -> tuple[int, int]:
    inputs, weight, transposed = args[0], args[1], args[6]
    uses = (inputs if transposed else result).numel() // len(weight)
    return 2 * uses * weight.numel(), inputs.requires_grad + weight.requires_grad


def _attention(args: Any, _: Any) -> tuple[int, int]:
    query, key, value = args[:3]
    pairs = query.numel() // query.shape[-1] * key.shape[-2]
    trained = query.requires_grad or key.requires_grad or value.requires_grad
    return 2 * pairs * (query.shape[-1] + value.shape[-1]), 2 * trained


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_grouped_mm"), _rows_by_weight),
    **dict.fromkeys(("aten::addmm", "aten::baddbmm"), _after_bias),
    "aten::convolution": _convolution,
    "aten::_scaled_dot_product_flash_attention_for_cpu": _attention,
    "aten::_scaled_dot_product_flash_attention": _attention,
    "aten::_scaled_dot_product_efficient_attention": _attention,
    "mkldnn::_linear_pointwise": _rows_by_weight,
    "transformers::grouped_mm_fallback": _rows_by_weight,
}


class ProductCounter:
    """Switches itself on while the model, or a stack inside it, runs forward.

    It bills the backward pass with the forward one.
    """

    def __init__(self, model: nn.Module, bill: Callable[[int], None]) -> None:
        _intercept_products()
        self._bill, self._recording = bill, False
        self._outer: list[bool] = []  # for each module that is running, whether it was on before
        for module in model.modules():
            if module is model or isinstance(module, PreTrainedModel):
                self.switch(module, on=True)

    @property
    def is_on(self) -> bool:
        return torch._C._dispatch_tls_is_dispatch_key_included(_KEY)

    def switch(self, module: nn.Module, on: bool) -> None:
        """For as long as this module runs."""

        def start(*_: Any) -> None:
            if not self._outer:
                _running.counter, self._recording = self, torch.is_grad_enabled()
            self._outer.append(self.is_on)
            _turn(on)

        module.register_forward_pre_hook(start)
        module.register_forward_hook(lambda *_: _turn(self._outer.pop()), always_call=True)

    def add(self, flops: int, repeats: int) -> None:
        self._bill(flops * (1 + self._recording * repeats))


def _turn(on: bool) -> None:
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, on)


def _counted(operator: Any, rule: Rule, *args: Any, **kwargs: Any) -> Any:
    _turn(False)  # or the products inside this one would count again
    try:
        result = operator(*args, **kwargs)
    finally:
        _turn(True)
    _running.counter.add(*rule(args, result))
    return result


@cache
def _intercept_products() -> list[torch.library.Library]:
    """The registrations last as long as what this returns."""
    import transformers.integrations.moe  # noqa: F401 (it defines the experts' fallback)

    others, products = (torch.library.Library(space, "IMPL") for space in ("_", "aten"))
    others.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    libraries = {"_": others, "aten": products}
    for name, rule in _RULES.items():
        space, _, short = name.partition("::")
        if operator := getattr(getattr(torch.ops, space), short, None):  # oneDNN may be absent
            library = libraries.setdefault(space, torch.library.Library(space, "IMPL"))
            library.impl(name, partial(_counted, operator.default, rule), _KEY_NAME)
    return list(libraries.values())
