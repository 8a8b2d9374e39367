"""Ways to share and to grow transformers' caches of keys and values without copying them."""

import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves
from transformers import DynamicCache, DynamicLayer

from carbonbench.backbones.language.label_rows import LabelRows
from carbonbench.backbones.language.token_tree import Ids


@dataclass(frozen=True)
class Prefix:
    """Tokens that several texts begin with, and their keys and values if they have been run."""

    tokens: Ids = field(default_factory=list)
    cache: Any = None
    labels: LabelRows | None = None


def branched(cache: Any) -> Any:
    """A cache that grows apart from this one. Its layers replace their tensors, never edit them."""
    branch = copy.copy(cache)
    branch.layers = [copy.copy(layer) for layer in cache.layers]
    return branch


def copied(cache: Any) -> Any:
    """As `branched`, for any cache: recurrent states are edited in place, and so are copied."""
    shared = (getattr(layer, name, None) for layer in cache.layers for name in ("keys", "values"))
    return copy.deepcopy(cache, {id(tensor): tensor for tensor in shared})


def size_in_bytes(cache: Any) -> int:
    held = tree_leaves([vars(layer) for layer in cache.layers])
    return sum(part.nbytes for part in held if isinstance(part, Tensor))


class RoomyCache(DynamicCache):
    """Has room for `room` tokens from the start. A plain one copies all its keys at each step."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.layer_class_to_replicate: Any = partial(_RoomyLayer, room)

    def extend(self, other: Any, start: int = 0) -> None:
        """Appends the other cache's tokens, from `start` on."""
        for index, layer in enumerate(other.layers):
            self.update(layer.keys[..., start:, :], layer.values[..., start:, :], index)

    def keep(self, tokens: Tensor) -> None:
        for layer in self.layers:
            assert isinstance(layer, _RoomyLayer)
            layer.write(0, layer.keys[..., tokens, :], layer.values[..., tokens, :])


class _RoomyLayer(DynamicLayer):
    keys: Tensor
    values: Tensor

    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def update(
        self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        keys, values = key_states, value_states
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self._buffers = [
                part.new_empty((*part.shape[:-2], self._room, part.shape[-1]))
                for part in (keys, values)
            ]
        self.write(self.get_seq_length(), keys, values)
        return self.keys, self.values

    def write(self, start: int, keys: Tensor, values: Tensor) -> None:
        end = start + keys.shape[-2]
        for buffer, part in zip(self._buffers, (keys, values), strict=True):
            buffer[..., start:end, :] = part
        self.keys, self.values = (buffer[..., :end, :] for buffer in self._buffers)
