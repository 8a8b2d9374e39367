"""Where adapters go, found from a model's structure and never from its name."""

import re
from typing import NamedTuple

from torch import nn
from transformers.pytorch_utils import Conv1D

from carbonbench.backbones.neural.flops import ATTENTION_OUTPUT, CONVOLUTION, LINEAR

# Attention's layers have like shapes, so only their own names tell them apart.
_QUERY = re.compile(r"(q|query)(_proj|_lin)?")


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
    linear = {name: layer for name, layer in layers.items() if isinstance(layer, LINEAR)}
    convolutions = {
        name: layer
        for name, layer in layers.items()
        # A low-rank update would mix the channels that a grouped convolution keeps apart.
        if isinstance(layer, CONVOLUTION) and layer.groups == 1
    }
    return list(linear if _weights(linear) >= _weights(convolutions) else convolutions)


def rank_one_size(model: nn.Module) -> int:
    """The parameters that LoRA of rank 1 adds to `block_layers`."""
    weights = (model.get_parameter(f"{name}.weight") for name in block_layers(model))
    return sum(len(weight) + weight[0].numel() for weight in weights)


def roles(model: nn.Module) -> Roles:
    layers = {name: model.get_submodule(name) for name in block_layers(model)}
    if any(isinstance(layer, CONVOLUTION) for layer in layers.values()):
        return Roles([], [], [], list(layers))
    attention = tuple(
        f"{name}." for name, module in model.named_modules() if "Attention" in type(module).__name__
    )
    leaves = {name: name.rpartition(".")[2] for name in layers if name.startswith(attention)}
    outputs = [name for name, leaf in leaves.items() if ATTENTION_OUTPUT.fullmatch(leaf)]
    read = [n for n, leaf in leaves.items() if n not in outputs and not _QUERY.fullmatch(leaf)]
    shapes = {name: widths(layer) for name, layer in layers.items() if name not in leaves}
    # It undoes another layer's widening, of which a gate may have taken half.
    narrowing = [
        name
        for name, (wide, narrow) in shapes.items()
        if wide > narrow and {(narrow, wide), (narrow, 2 * wide)} & set(shapes.values())
    ]
    return Roles(read, outputs, narrowing, [])


def widths(layer: nn.Module) -> tuple[int, int]:
    """Of a linear layer's or a convolution's input and output."""
    first, second = layer.get_parameter("weight").shape[:2]
    return (first, second) if isinstance(layer, Conv1D) else (second, first)


def _inside(model: nn.Module, container: type) -> dict[str, nn.Module]:
    modules = dict(model.named_modules())
    stacks = tuple(
        f"{name}." if name else "" for name, m in modules.items() if isinstance(m, container)
    )
    return {name: layer for name, layer in modules.items() if name.startswith(stacks)}


def _weights(layers: dict) -> int:
    return sum(layer.weight.numel() for layer in layers.values())
