"""Federated averaging (McMahan et al., 2017): clients train, and the server averages."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from carbonbench.core.settings import PositiveCount
from carbonbench.metering.channel import Conversation
from carbonbench.methods.common.federated import SharingKnobs, SharingMethod


class AveragingKnobs(SharingKnobs):
    rounds: PositiveCount = 4
    """How often the clients' changes are averaged."""


class FedAvg(SharingMethod):
    version = 1
    tunes = True
    main_knob = "rounds"
    Knobs: ClassVar[Any] = AveragingKnobs

    @classmethod
    def rounds(cls, knobs: Any) -> int:
        return 0 if knobs.mode == "local" else knobs.rounds

    def averaged(
        self, values: np.ndarray, train: Callable[[np.ndarray, int], np.ndarray], examples: int
    ) -> Conversation:
        """Returns the weights that this client ends with. All start from the same `values`.

        `train` takes weights and a number of steps. Only their changes are sent, which bear
        compression better than weights do.
        """
        rounds, steps = self.knobs.rounds, self.knobs.steps
        if self.knobs.mode == "local":
            return train(values, rounds * steps)
        for _ in range(rounds):
            update = self.compressed(train(values, steps) - values)
            values = values + (yield from self.exchange({"update": update, "examples": examples}))
            self.context.declare(flops=2 * values.size)
        return train(values, steps) if self.knobs.mode == "hybrid" else values

    def aggregate(self, messages: list[dict[str, Any]]) -> Any:
        updates, sizes = (
            [message[part] for message in messages] for part in ("update", "examples")
        )
        self.context.declare(flops=2 * len(updates) * updates[0].size)
        return self.compressed(np.average(updates, axis=0, weights=sizes))
