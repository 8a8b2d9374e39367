"""A transformer's last block, run on only the rows that are read."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

# By model type: the block's first norm, its attention, and that attention's output layer.
_PARTS = {
    "deit": ("layernorm_before", "attention", "o_proj"),
    "dinov2": ("norm1", "attention", "o_proj"),
    "dinov2_with_registers": ("norm1", "attention", "o_proj"),
    "vit": ("layernorm_before", "attention", "o_proj"),
    "whisper": ("self_attn_layer_norm", "self_attn", "out_proj"),
}


class LastBlock:
    """Makes the block return its first `rows` rows. The others serve as keys and values alone."""

    def __init__(self, block: nn.Module, model_type: str) -> None:
        norm, attention, self._output = _PARTS[model_type]
        self._norm, self._attention = norm, getattr(block, attention)
        self._context: Any = None
        self.rows = 1
        block.register_forward_pre_hook(self._narrow)
        self._attention.forward = self._attend

    def _narrow(self, block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        self._context = getattr(block, self._norm)(inputs[0])
        return (inputs[0][:, : self.rows], *inputs[1:])

    def _attend(self, hidden_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
        attention, context, self._context = self._attention, self._context, None
        # Looked up at each call, since an adapter may have replaced them.
        parts = (
            attention.q_proj(hidden_states),
            attention.k_proj(context),
            attention.v_proj(context),
        )
        q, k, v = (part.unflatten(-1, (-1, attention.head_dim)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, scale=attention.scaling)
        return getattr(attention, self._output)(mixed.transpose(1, 2).flatten(2)), None
