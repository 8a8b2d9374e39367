"""Checksums of all that a method could keep between episodes, other than its state.

It finds mistakes, and is no sandbox: files, and libraries' globals, are out of its sight.
"""

import logging
import sys
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from carbonbench.backbones.base import Backbone
from carbonbench.core.types import Support
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Context, Method

_ATOMS = (type(None), bool, int, float, complex, str, bytes, bytearray, np.generic)
# These change in every episode, or lead to the whole process. The backbone is looked at apart.
_NOT_ENTERED = (Backbone, Context, Ledger, ModuleType, type, logging.Logger)


class LeakCheck:
    """Made before the method's `setup`, to tell what that adds to the backbone."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._as_loaded = {name: set(vars(part)) for name, part in self._parts().items()}

    def checksums(self) -> dict[str, int]:
        """By what a method's author would call each. It ends the backbone's episode."""
        if (backbone := self._method.backbone) is not None:
            backbone.begin_episode(Support([], [], []))
        return {name: _checksum(value) for name, value in self._held()}

    def _parts(self) -> dict[str, Any]:
        backbone = self._method.backbone
        parts = {"self.backbone": backbone, "self.backbone.model": getattr(backbone, "model", None)}
        return {name: part for name, part in parts.items() if part is not None}

    def _held(self) -> Iterator[tuple[str, Any]]:
        yield from _named("self.", vars(self._method))
        for cls in type(self._method).__mro__:
            if issubclass(cls, Method) and not _is_ours(cls):
                yield from _named(f"{cls.__name__}.", vars(cls))
                yield from _named("", _own_globals(cls.__module__))
        parts = self._parts()
        for owner, part in parts.items():
            added = vars(part).keys() - self._as_loaded[owner] - set(dir(type(part)))
            # Transformers sets private attributes of a model as it goes.
            added = {name for name in added if part is self._method.backbone or name[0] != "_"}
            yield from _named(f"{owner}.", {name: vars(part)[name] for name in added})
        if (model := parts.get("self.backbone.model")) is not None:
            yield "the backbone's weights", model.state_dict()


def _named(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((f"`{prefix}{name}`", v) for name, v in values.items() if not name.startswith("__"))


def _own_globals(module: str) -> dict[str, Any]:
    """Without the functions that it imports."""
    values = vars(sys.modules[module]) if module in sys.modules else {}
    return {
        name: value
        for name, value in values.items()
        if not callable(value) or getattr(value, "__module__", module) == module
    }


def _is_ours(cls: type, package: str = "") -> bool:
    return cls.__module__.startswith(f"carbonbench.{package}")


def _checksum(value: Any) -> int:
    checksum, pending = 0, [value]
    seen: dict[int, Any] = {}  # holds each object, so that its id is not given to another
    while pending:
        if isinstance(value := pending.pop(), _ATOMS):
            checksum = zlib.crc32(repr(value).encode(errors="replace"), checksum)
        elif isinstance(value, np.ndarray) and value.dtype.kind != "O":
            checksum = zlib.crc32(value.tobytes(), checksum)
        elif id(value) not in seen:
            seen[id(value)] = value
            contents = _contents(value)
            pending += [len(contents), *contents]
    return checksum


def _contents(value: Any) -> list[Any]:
    if isinstance(value, _NOT_ENTERED) or _is_ours(type(value), "backbones."):
        return []
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return [_sum_of_bits(value, torch)]
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque | np.ndarray):
        return list(value)
    if isinstance(value, FunctionType):
        return [value.__defaults__, vars(value)]
    if hasattr(value, "cache_info"):  # a function under functools.cache
        return [value.cache_info().misses]
    return [vars(value)] if hasattr(value, "__dict__") else []


def _sum_of_bits(tensor: Any, torch: Any) -> int:
    """On its device and with no copy, since every episode sums a whole model."""
    whole = getattr(torch, f"int{8 * min(tensor.element_size(), 8)}")
    return int(tensor.detach().to_dense().reshape(-1).view(whole).sum(dtype=whole))
