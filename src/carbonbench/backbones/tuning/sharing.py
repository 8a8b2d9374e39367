"""What a tuner trains, as flat arrays that clients can send. `state` is what its `fit` gave."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from carbonbench.backbones.capabilities import Tuner


def trained_values(tuner: Tuner, state: Any) -> np.ndarray:
    """The adapter's weights and then, on an encoder, the head's."""
    return _flat(_trained(tuner, state))


def set_trained_values(tuner: Tuner, state: Any, values: np.ndarray) -> None:
    tensors = _trained(tuner, state)
    with torch.no_grad():
        for tensor, own in zip(tensors, _like(tensors, values), strict=True):
            tensor.copy_(own)


def head_totals(state: Any) -> np.ndarray | None:
    """What a head started from, in a form that clients can add up. A language model has none."""
    return _flat(state.head.totals()) if hasattr(state, "head") else None


def restart_head(state: Any, totals: np.ndarray) -> None:
    with torch.no_grad():
        state.head.restart(_like(state.head.totals(), totals))


def _trained(tuner: Tuner, state: Any) -> list[Tensor]:
    return [*tuner.weights, *(state.head.parameters() if hasattr(state, "head") else ())]


def _flat(tensors: Sequence[Tensor]) -> np.ndarray:
    return torch.cat([tensor.detach().float().flatten() for tensor in tensors]).cpu().numpy()


def _like(tensors: Sequence[Tensor], values: np.ndarray) -> list[Tensor]:
    parts = torch.tensor(values, device=tensors[0].device).split([t.numel() for t in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
