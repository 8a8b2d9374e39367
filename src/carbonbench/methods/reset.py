"""The continual track's control: it carries nothing, and meets each episode afresh."""

from typing import Any

from carbonbench.core.types import Support
from carbonbench.methods.base import Method
from carbonbench.methods.simpleshot import SimpleShot


class Resets(Method):
    """Lets any method run in blocks: `class Fresh(Resets, built_in("icl")): pass`."""

    version = 1

    def carry(self, state: Any) -> None:
        return None

    def update(self, state: None, support: Support, seed: int) -> Any:
        return self.adapt(support, seed)


class Reset(Resets, SimpleShot):
    version = 1
