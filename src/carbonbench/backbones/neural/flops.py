"""FLOPs by formula, layer by layer, on the shapes that really run.

Only matrix products count, at two operations for each multiply-add.
"""

import math
import re
from statistics import fmean
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle
from transformers.pytorch_utils import Conv1D

from carbonbench.backbones.neural.flop_counter import ProductCounter

LINEAR = (nn.Linear, Conv1D)
CONVOLUTION = (nn.Conv1d, nn.Conv2d)
# The names that architectures give the layer that follows attention's weighted sum.
ATTENTION_OUTPUT = re.compile(r"(o|out)(_proj|_lin)?|dense|c_proj|proj|projection|[Ww]o")
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
# Ordinary attention, from before transformers gave it a common interface.
_OLDER_MODELS = {"bloom", "falcon", "gpt_neo", "megatron-bert", "mpnet", "mpt", "stablelm", "xglm"}
_OLDER_MODELS |= {"bart", "mbart", "mt5", "t5", "umt5"}
# The common interface, with other sizes than the config's.
_UNUSUAL_MODELS = {"diffllama", "mobilebert"}


class FlopMeter:
    """Adds up what runs until `take`. What autograd records is billed with its backward pass."""

    def __init__(self, model: Any, has_formula: bool = False, intercepts: bool = True) -> None:
        """`has_formula` vouches for a model. Otherwise its structure decides.

        Its hooks only read. Without a formula it `intercepts` torch's operators, or knows nothing.
        """
        self._model, self._intercepts, self._flops = model, intercepts, 0
        self.has_formula = True
        self._watched: dict[nn.Module, RemovableHandle] = {}
        self._counter: ProductCounter | None = None
        # For each attention layer of this pass, whether a gradient will come back through it.
        self._recorded: list[bool] = []
        for layer in filter(_is_innermost_attention, model.modules()):
            # An adapter on the output layer needs no gradient of what comes before it.
            after = [m for name, m in layer.named_children() if ATTENTION_OUTPUT.fullmatch(name)]
            if after:
                after[0].register_forward_pre_hook(lambda _, inputs: self._attended(inputs))
            else:
                layer.register_forward_hook(lambda _, inputs, output: self._attended(output))
        self.watch(model)
        self._is_blind = any(map(_are_quantised_experts, model.modules()))
        if not (has_formula or _has_formula(model)):
            self.use_counter()

    @property
    def estimator(self) -> str | None:
        if self._is_blind:
            return None
        return "analytic" if self.has_formula else "torch counter"

    def use_counter(self) -> None:
        """For a model that computes where the formula does not look."""
        self.has_formula = False
        if not self._intercepts:
            self._is_blind = True
        elif self._counter is None:
            self._counter = ProductCounter(self._model, self.add)
            # A language model's output layer also runs by itself.
            output = getattr(self._model, "get_output_embeddings", lambda: None)()
            for layer in filter(self._watched.__contains__, self._model.modules()):
                if _is_quantised(layer):
                    self._counter.switch(layer, on=False)  # its kernel is its own: its hook counts
                elif layer is not output:
                    self._watched[layer].remove()

    def watch(self, model: nn.Module) -> None:
        """Counts the linear layers and convolutions of this module too."""
        for layer in model.modules():
            multiplies = isinstance(layer, CONVOLUTION) or is_linear(layer)
            if multiplies and layer not in self._watched:
                self._watched[layer] = layer.register_forward_hook(self._product)

    def attention(
        self, pairs: float, trained: bool = False, decoder: bool = False, spared: int = 0
    ) -> None:
        """`pairs` of a query and a key in each layer, masked ones included, less `spared` in all.

        In a model with two stacks, `decoder` means the second: its own pairs and its cross pairs.
        """
        if self.has_formula:
            layers, per_pair = _attention_sizes(text_config(self._model), decoder)
            forward = round(layers * pairs) - spared
            # The backward pass stops at the first layer that is trained.
            unreached = layers * (1 - fmean(self._recorded or [True]))
            backward = 2 * max(0, forward - round(unreached * pairs)) if trained else 0
            self._flops += per_pair * (forward + backward)
        self._recorded.clear()

    def add(self, flops: int) -> None:
        self._flops += flops

    def take(self) -> float:
        """NaN, which a ledger takes for unknown, where some products cannot be seen."""
        flops, self._flops, self._recorded = self._flops, 0, []
        return math.nan if self._is_blind else flops

    def _attended(self, output: Any) -> None:
        self._recorded.append((output[0] if isinstance(output, tuple) else output).requires_grad)

    def _product(self, layer: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        if self._counter and self._counter.is_on:
            return
        # Each weight is used once for each row, or for each place in a convolution's output.
        uses = output.numel() // output.shape[1 if isinstance(layer, CONVOLUTION) else -1]
        # Backward repeats the product for each operand that needs a gradient.
        trained = getattr(getattr(layer, "weight", None), "requires_grad", False)
        gradients = inputs[0].requires_grad + trained
        self._flops += 2 * uses * weight_count(layer) * (1 + gradients * torch.is_grad_enabled())


def is_linear(layer: nn.Module) -> bool:
    """Some quantised layers are of no type of torch's. An adapter's wrapper has children."""
    is_leaf = next(layer.children(), None) is None
    return isinstance(layer, LINEAR) or (is_leaf and hasattr(layer, "in_features"))


def weight_count(layer: Any) -> int:
    """By a linear layer's declared widths, since quantising packs several weights into one."""
    if hasattr(layer, "in_features"):
        return layer.in_features * layer.out_features
    return layer.weight.numel()


def text_config(model: Any) -> Any:
    """The model's own, or that of the language model inside it."""
    return getattr(model.config, "text_config", None) or model.config


def _is_quantised(layer: nn.Module) -> bool:
    tensors = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    packed = (not tensor.is_floating_point() or tensor.itemsize < 2 for tensor in tensors)
    return is_linear(layer) and any(packed)


def _are_quantised_experts(module: nn.Module) -> bool:
    """Transformers puts its own class in the model's place, with a kernel outside torch."""
    kind = type(module)
    return "Expert" in kind.__name__ and kind.__module__.startswith("transformers.integrations.")


def _is_innermost_attention(module: nn.Module) -> bool:
    named = [part for part in module.modules() if type(part).__name__.endswith("Attention")]
    return named == [module]


def _attention_sizes(config: Any, decoder: bool) -> tuple[int, int]:
    """The layers, and the FLOPs of one pair in one: its score, and its share of the values."""
    layers, heads = config.num_hidden_layers, config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    # BART's decoder is a causal model too, and its config still counts an encoder's layers.
    if decoder or (hasattr(config, "decoder_layers") and getattr(config, "is_decoder", False)):
        layers = getattr(config, "num_decoder_layers", None) or config.decoder_layers
    return layers, 4 * heads * head_size


def _has_formula(model: Any) -> bool:
    """False for experts, convolutions in a text model, state-space layers and unusual attention."""
    config = text_config(model)
    ordinary = model._supports_attention_backend or config.model_type in _OLDER_MODELS
    return (
        ordinary
        and config.model_type not in _UNUSUAL_MODELS
        and not getattr(config, "is_heterogeneous", False)
        and all(hasattr(config, size) for size in ("num_attention_heads", "num_hidden_layers"))
        and not hasattr(config, "kv_lora_rank")
        and set(getattr(config, "layer_types", None) or ()) <= ATTENTION_LAYERS
        and all(
            is_linear(layer) or isinstance(layer, nn.Embedding)
            for layer in model.modules()
            if any(weight.ndim > 1 for weight in layer.parameters(recurse=False))
        )
    )
