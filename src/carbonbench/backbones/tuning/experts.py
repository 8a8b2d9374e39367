"""A mixture's experts as ordinary linear layers, so that adapters and biases can reach them.

Transformers keeps each layer's experts in one tensor. These layers are views of it.
"""

from typing import Any

import torch
from torch import Tensor, nn


def split_experts(model: nn.Module) -> None:
    for module in list(model.modules()):
        # The marks of transformers' common interface. Quantised experts stay as they are.
        fused = getattr(module, "down_proj", None)
        is_plain = isinstance(fused, nn.Parameter) and fused.dtype.itemsize > 1
        if is_plain and hasattr(module, "is_transposed") and not module.has_post_expert_norm:
            _split(module)


class _Expert(nn.Module):
    def __init__(self, fused: Any, up: str, index: int) -> None:
        super().__init__()
        self.up_proj, self.down_proj = (_view(fused, name, index) for name in (up, "down_proj"))
        self._activate = fused._apply_gate if fused.has_gate else fused.act_fn.__call__

    def forward(self, states: Tensor) -> Tensor:
        return self.down_proj(self._activate(self.up_proj(states)))


def _split(fused: Any) -> None:
    up = "gate_up_proj" if fused.has_gate else "up_proj"
    fused.each = nn.ModuleList(_Expert(fused, up, at) for at in range(len(fused.down_proj))).eval()
    for name in (up, "down_proj", *(f"{up}_bias", "down_proj_bias") * fused.has_bias):
        delattr(fused, name)  # or each weight would count twice

    def forward(states: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        mixed = torch.zeros_like(states)
        for index in chosen.unique().tolist():
            if index < len(fused.each):  # some routers may also choose none
                tokens, ranks = torch.where(chosen == index)
                part = fused.each[index](states[tokens]) * weights[tokens, ranks, None]
                mixed.index_add_(0, tokens, part.to(mixed.dtype))
        return mixed

    fused.forward = forward


def _view(fused: Any, name: str, index: int) -> nn.Linear:
    weight = getattr(fused, name).data[index]
    weight = weight.T if fused.is_transposed else weight
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if fused.has_bias:
        layer.bias = nn.Parameter(getattr(fused, f"{name}_bias").data[index], requires_grad=False)
    return layer
