"""Attention that skips what a mask hides, for a CPU, whose fused kernel computes it all."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "sdpa_in_blocks"
BLOCK_ROWS = 64
# Each block copies its keys. With many keys, more rows must share that cost.
KEYS_PER_ROW = 8


class Blocks:
    """A mask as runs of rows, each with only the keys that one of its rows sees."""

    def __init__(self, visible: np.ndarray, additive: Callable[[Tensor], Tensor]) -> None:
        step = max(BLOCK_ROWS, int(visible.sum()) // len(visible) // KEYS_PER_ROW)
        self._parts = []
        for start in range(0, len(visible), step):
            rows = slice(start, start + step)
            keys = np.flatnonzero(visible[rows].any(0))
            mask = additive(torch.from_numpy(visible[rows][:, keys]))
            runs = np.split(keys, np.flatnonzero(np.diff(keys) > 1) + 1)
            self._parts.append((rows, [slice(int(r[0]), int(r[-1]) + 1) for r in runs], mask))
        # The pairs that each layer computes: all, unless the model hands these blocks to `attend`.
        self.pairs = visible.size

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """From [1, heads, tokens, width] to [1, tokens, heads, width]."""
        self.pairs = sum(mask.numel() for _, _, mask in self._parts)
        mixed = [
            functional.scaled_dot_product_attention(
                query[:, :, rows],
                _taken(key, runs),
                _taken(value, runs),
                mask,
                scale=scale,
                enable_gqa=True,
            ).transpose(1, 2)
            for rows, runs, mask in self._parts
        ]
        return torch.cat(mixed, dim=1)


def accept_blocks(model: Any) -> bool:
    """Lets a pass take `blocks=`, for all layers or for each, where that helps."""
    if model.device.type != "cpu" or model.config._attn_implementation != "sdpa":
        return False
    AttentionInterface.register(NAME, _attention)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    model.set_attn_implementation(NAME)
    return True


def _taken(states: Tensor, runs: list[slice]) -> Tensor:
    parts = [states[:, :, run] for run in runs]
    return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *more: Any,
    blocks: Sequence[Blocks] = (),
    **options: Any,
) -> tuple[Tensor, None]:
    if not blocks or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, *more, **options)
    own = blocks[module.layer_idx if len(blocks) > 1 else 0]
    return own.attend(query, key, value, options.get("scaling")), None
