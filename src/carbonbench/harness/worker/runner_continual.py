"""The continual track. A method's state leaves the worker as bytes, and nothing else may last.

The supervisor holds those bytes, so they outlast the worker and never cross into another block.
"""

import copy
from base64 import b64decode, b64encode
from typing import Any

from carbonbench.core.block_settings import Continual
from carbonbench.core.errors import UserError, listed
from carbonbench.core.types import Queries, Support
from carbonbench.harness.worker import carried_state
from carbonbench.harness.worker.leak_check import LeakCheck
from carbonbench.harness.worker.runner import OverLimit, Runner, reset_backbone
from carbonbench.metering.ledger import Ledger
from carbonbench.methods.base import Method


class KeptOutside(UserError):
    """The method has kept something that is not in its state."""


class ContinualRunner(Runner):
    settings: Continual

    def __init__(self, method: Method, ledger: Ledger, settings: Continual) -> None:
        super().__init__(method, ledger, settings)
        self._leak_check = LeakCheck(method)
        self._checksums: dict[str, int] | None = None
        self._carried = b""

    def run(self, support: Support, queries: Queries, seed: int) -> Any:
        # The warm-up is not watched, so that a method may load what it needs on its first call.
        if self._checksums is None and "position" in self.layout:
            self._checksums = self._leak_check.checksums()
        method, earlier = copy.copy(self.method), b64decode(self.layout.get("state") or "")
        with self.ledger.phase("adapt"):
            reset_backbone(method, support)
            if earlier:
                state = method.update(carried_state.decode(earlier), support, seed)
            else:
                state = method.adapt(support, seed)
            # Before the queries are seen, so that none of them can be carried.
            self._carried = carried_state.encode(method.carry(state))
        if (size := len(self._carried)) > (limit := self.settings.state_bytes):
            raise OverLimit(
                f"Its state takes {size:,} bytes, over the limit of {limit:,}.",
                "Carry less, or raise the task's continual.state_mb.",
            )
        with self.ledger.phase("infer"):
            return self.evaluate(method, queries, state, seed)

    def finish(self) -> str:
        if changed := self.leftovers():
            raise KeptOutside(
                f"It keeps something outside its state: an episode changed {listed(changed)}.",
                "Put all that is to last into the state, where the limit counts it.",
            )
        return b64encode(self._carried).decode()

    def leftovers(self) -> list[str]:
        if self._checksums is None:
            return []
        now = self._leak_check.checksums()
        return sorted({name for name, _ in now.items() ^ self._checksums.items()})
