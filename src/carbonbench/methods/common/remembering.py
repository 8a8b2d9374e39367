"""A backbone for work that asks for the same features again within one episode."""

import copy
from typing import Any

import numpy as np

from carbonbench.backbones.kinds import FITTED
from carbonbench.backbones.stand_in import Wrapper, input_keys
from carbonbench.core.types import Support
from carbonbench.methods.base import Method
from carbonbench.methods.common.members import Composite


class Remembering(Wrapper):
    """It answers a call that repeats the last. While `by_input`, it embeds each input once."""

    def __init__(self, backbone: Any, by_input: bool) -> None:
        self._real, self.by_input = backbone, by_input and backbone.spec.kind not in FITTED
        self._rows: dict[object, np.ndarray] = {}
        self._last: tuple[object, Any] = None, None
        super().__init__(backbone.spec, backbone.runtime, backbone.ledger)

    def begin_episode(self, support: Support) -> None:
        self._last = None, None
        self._real.begin_episode(support)

    def forget_notes(self) -> None:
        self._real.forget_notes()

    def _answer(self, name: str, inputs: list[Any], *options: bool) -> Any:
        if name == "embed_tokens" or not (keys := input_keys(inputs)):
            return self._compute(name, inputs, *options)
        if name == "embed" and self.by_input:
            wanted = [(key, *options) for key in keys]
            pairs = zip(wanted, inputs, strict=True)
            if new := {key: given for key, given in pairs if key not in self._rows}:
                rows = self._compute(name, list(new.values()), *options)
                self._rows.update(zip(new, rows, strict=True))
            return np.stack([self._rows[key] for key in wanted])
        if self._last[0] != (call := (name, keys, options)):
            self._last = call, self._compute(name, inputs, *options)
        return self._last[1].copy()


def changes_backbone(method: Method) -> bool:
    """Whether a fit may change what it gives for an input. A plug-in may not have said."""
    may_tune = method.tunes or not method.needs or {"trainable", "learnable"} & {*method.needs}
    return bool(may_tune) and hasattr(method.backbone, "embed")


def remember(method: Method, by_input: bool) -> None:
    """For a copy of a method, whose backbone it replaces where that is safe."""
    if isinstance(method, Composite):
        method.members = list(map(copy.copy, method.members))
        for member in method.members:
            remember(member, by_input)
    elif isinstance(backbone := method.backbone, Remembering):
        backbone.by_input &= by_input
    elif hasattr(backbone, "embed") and not changes_backbone(method):
        method.backbone = Remembering(backbone, by_input)
