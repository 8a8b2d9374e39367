"""A carried adapter: LoRA that goes on training from where the last episode left it."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from carbonbench.core.types import Support
from carbonbench.methods.lora import Lora


class CarriedLora(Lora):
    version = 1
    unread_on_dev = ("carry",)
    parts: ClassVar = {"carry": "nothing"}

    class Knobs(Lora.Knobs):
        carry: Literal["both", "adapter", "nothing"] = "both"
        """What lasts through a block. With `adapter`, an encoder's head starts from each support
        anew. Adam always does."""

    def carry(self, state: Any) -> Any:
        if self.knobs.carry == "nothing":
            return None
        tuned, _ = state
        adapter = [weight.cpu().numpy() for weight in self.tuner.copy_of_weights()]
        return adapter, self.tuner.copy_of_head(tuned.state) if self.knobs.carry == "both" else {}

    def update(self, state: Any, support: Support, seed: int) -> Any:
        if state is None:
            return self.adapt(support, seed)
        adapter, head = state
        self.tuner.load_weights(adapter)
        training = replace(self._training(seed), head=head)
        return self.tuner.fit(support, self.context.family, training), support
