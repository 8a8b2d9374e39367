"""Where adapters go, found from a model's structure and never its name, and the bottleneck one."""

import re
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from carbonbench.backbones.neural.flops import (
    ATTENTION_OUTPUT,
    CONVOLUTION,
    is_linear,
    weight_count,
)

# Attention's layers have like shapes, so only their own names tell them apart.
_QUERY = re.compile(r"(q|query)(_proj|_lin)?")
# The classes that mix tokens: attention, and what hybrids have in its place.
_MIXER = re.compile(r"Attention|DeltaNet|Mixer|MambaLayer|ShortConv")
_LAST_OF_AN_MLP = (".down_proj", ".output_linear")


class Roles(NamedTuple):
    """The names of `block_layers`, by what they do. Queries' and widening layers are in none."""

    keys_and_values: list[str]  # with the queries, where one layer gives all three
    attention_outputs: list[str]
    feed_forward_outputs: list[str]
    convolutions: list[str]


def block_layers(model: nn.Module) -> list[str]:
    """The names of the linear layers in the model's repeated blocks, or of their convolutions.

    The kind with more weights is chosen, so a transformer's convolutional front end stays frozen
    and needs no backward pass.
    """
    layers = _inside(model, nn.ModuleList) or _inside(model, nn.Sequential)
    linear = {
        name: layer
        for name, layer in layers.items()
        # Some routers are linear layers that return their choice of experts too.
        if is_linear(layer) and "Router" not in type(layer).__name__
    }
    convolutions = {
        name: layer
        for name, layer in layers.items()
        # A low-rank update would mix the channels that a grouped convolution keeps apart.
        if isinstance(layer, CONVOLUTION) and layer.groups == 1
    }
    return list(linear if _weights(linear) >= _weights(convolutions) else convolutions)


def rank_one_size(model: nn.Module) -> int:
    """The parameters that LoRA of rank 1 adds to `block_layers`."""
    layers = map(model.get_submodule, block_layers(model))
    return sum(widths(layer)[1] + weight_count(layer) // widths(layer)[1] for layer in layers)


def roles(model: nn.Module) -> Roles:
    layers = {name: model.get_submodule(name) for name in block_layers(model)}
    if any(isinstance(layer, CONVOLUTION) for layer in layers.values()):
        return Roles([], [], [], list(layers))
    is_first = getattr(model, "has_first_sites", False)
    mixer = re.compile("Attention") if is_first else _MIXER
    attention = tuple(
        f"{name}." for name, module in model.named_modules() if mixer.search(type(module).__name__)
    )
    leaves = {name: name.rpartition(".")[2] for name in layers if name.startswith(attention)}
    outputs = [name for name, leaf in leaves.items() if ATTENTION_OUTPUT.fullmatch(leaf)]
    read = [n for n, leaf in leaves.items() if n not in outputs and not _QUERY.fullmatch(leaf)]
    shapes = {name: widths(layer) for name, layer in layers.items() if name not in leaves}
    # An expert may be narrower than the model, and only its name then tells its last layer.
    named = {name.rpartition(".")[0] for name in shapes if name.endswith(_LAST_OF_AN_MLP)}

    def ends_a_feed_forward(name: str) -> bool:
        if name.rpartition(".")[0] in named and not is_first:
            return name.endswith(_LAST_OF_AN_MLP)
        # It undoes another layer's widening, of which a gate may have taken half.
        wide, narrow = shapes[name]
        return wide > narrow and bool({(narrow, wide), (narrow, 2 * wide)} & known)

    known = set(shapes.values())
    return Roles(read, outputs, list(filter(ends_a_feed_forward, shapes)), [])


def widths(layer: Any) -> tuple[int, int]:
    """Of a linear layer's or a convolution's input and output."""
    if hasattr(layer, "in_features"):
        return layer.in_features, layer.out_features
    first, second = layer.get_parameter("weight").shape[:2]
    return (first, second) if isinstance(layer, Conv1D) else (second, first)


class Bottleneck(nn.Module):
    """Turns a layer's output h into h + up(gelu(down(h))): each token's, or each pixel's."""

    def __init__(self, layer: Any, width: int) -> None:
        super().__init__()
        outer, device = widths(layer)[1], layer.weight.device
        self.down = nn.Linear(outer, width, device=device)
        self.up = nn.Linear(width, outer, device=device)
        self._axis = 1 if isinstance(layer, CONVOLUTION) else -1
        # The layer keeps its place and its type, which the model's own code may rely on.
        layer.bottleneck = self
        layer.register_forward_hook(lambda _layer, _inputs, output: self(output))

    def forward(self, states: Tensor) -> Tensor:
        rows = states.movedim(self._axis, -1).to(self.down.weight.dtype)
        change = self.up(functional.gelu(self.down(rows)))
        return states + change.to(states.dtype).movedim(-1, self._axis)


def _inside(model: nn.Module, container: type) -> dict[str, nn.Module]:
    modules = dict(model.named_modules())
    stacks = tuple(
        f"{name}." if name else "" for name, m in modules.items() if isinstance(m, container)
    )
    return {name: layer for name, layer in modules.items() if name.startswith(stacks)}


def _weights(layers: dict) -> int:
    return sum(map(weight_count, layers.values()))
