"""Federated averaging (McMahan et al., 2017): clients train, and the server averages."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from carbonbench.core.settings import PositiveCount
from carbonbench.methods.federated import Conversation, SharingKnobs, SharingMethod


class AveragingKnobs(SharingKnobs):
    rounds: PositiveCount = 4


class FedAvg(SharingMethod):
    main_knob = "rounds"
    Knobs: ClassVar[Any] = AveragingKnobs

    @classmethod
    def rounds(cls, knobs: Any) -> int:
        return 0 if knobs.mode == "local" else knobs.rounds

    def averaged(
        self, values: np.ndarray, train: Callable[[np.ndarray], np.ndarray], examples: int
    ) -> Conversation:
        """Returns the weights that this client ends with. All start from the same `values`.

        Only changes are sent, as they bear compression far better than weights do.
        """
        for _ in range(self.knobs.rounds):
            update = self.compressed(train(values) - values)
            values = values + (yield from self.exchange({"update": update, "examples": examples}))
            self.context.declare(flops=2 * values.size)
        return train(values) if self.knobs.mode == "hybrid" else values

    def aggregate(self, messages: list[dict[str, Any]]) -> Any:
        updates, sizes = (
            [message[part] for message in messages] for part in ("update", "examples")
        )
        self.context.declare(flops=2 * len(updates) * updates[0].size)
        return self.compressed(np.average(updates, axis=0, weights=sizes))
