"""The continual track's control: it carries nothing, and meets each episode afresh."""

from typing import Any

from carbonbench.core.types import Support
from carbonbench.methods.base import Method
from carbonbench.methods.simpleshot import SimpleShot


class Resets(Method):
    """Lets any method run on the continual track: `class FreshIcl(Resets, Icl): pass`."""

    def carry(self, state: Any) -> None:
        return None

    def update(self, state: None, support: Support, seed: int) -> Any:
        return self.adapt(support, seed)


class Reset(Resets, SimpleShot):
    pass
