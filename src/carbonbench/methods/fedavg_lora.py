"""FedAvg of LoRA's factors, each averaged by itself, and on an encoder of the head too.

On an encoder it takes one uncompressed round more, to start the head from everyone's class means.
`max_rounds` must leave room for that round on any backbone.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from carbonbench.backbones.capabilities import CanTrain
from carbonbench.core.settings import Count
from carbonbench.core.types import Support
from carbonbench.metering.channel import Conversation
from carbonbench.methods.common.federated import AveragingKnobs, FedAvg
from carbonbench.methods.lora import Lora


class FedAvgLora(FedAvg[CanTrain], Lora):
    version = 1
    unread_on_dev = tuple(AveragingKnobs.model_fields)

    class Knobs(Lora.Knobs, AveragingKnobs):
        steps: Count = 2
        """Steps in a round. Adam starts anew in each, so its state is never sent."""

    @classmethod
    def rounds(cls, knobs: Any) -> int:
        return super().rounds(knobs) + (knobs.mode != "local")  # the first is for the head

    def adapt(self, support: Support, seed: int) -> Conversation:
        from carbonbench.backbones.tuning import sharing

        tuner, family, training = self.tuner, self.context.family, self._training(seed)
        no_steps, losses = replace(training, rates=[]), []
        if self.knobs.start == "zero":
            tuner.draw(self.initialise, seed)  # alike on every client, so it need not be sent
        state = tuner.fit(support, family, no_steps).state
        values = sharing.trained_values(tuner, state)
        if (totals := sharing.head_totals(state)) is not None:
            totals = yield from self.exchange({"head": totals})
            sharing.set_trained_values(tuner, state, values)
            sharing.restart_head(state, totals)
            values = sharing.trained_values(tuner, state)

        def train(start: np.ndarray, steps: int) -> np.ndarray:
            sharing.set_trained_values(tuner, state, start)
            these = replace(training, rates=[self._rate()] * steps)
            losses.extend(tuner.resume(state, support, family, these).losses)
            return sharing.trained_values(tuner, state)

        values = yield from self.averaged(values, train, self.knobs.steps, len(support.inputs))
        sharing.set_trained_values(tuner, state, values)
        return tuner.resume(state, support, family, no_steps)._replace(losses=losses), support

    def aggregate(self, messages: list[dict[str, Any]]) -> Any:
        if "head" not in messages[0]:
            return super().aggregate(messages)
        self.context.declare(flops=(len(messages) - 1) * messages[0]["head"].size)
        return np.sum([message["head"] for message in messages], axis=0)
