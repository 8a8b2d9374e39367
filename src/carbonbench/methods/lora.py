"""LoRA (Hu et al., 2021): each layer's weight W becomes W + BA, and only B and A are trained."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from carbonbench.core.errors import UserError
from carbonbench.core.settings import PositiveCount
from carbonbench.methods.base import DevUse
from carbonbench.methods.common import saved_lora
from carbonbench.methods.common.tuning import Rates, TuningKnobs, TuningMethod


class Lora(TuningMethod):
    class Knobs(TuningKnobs):
        rank: Annotated[PositiveCount, Field(le=1024)] = 8
        """That of each update. Alpha equals it."""
        saved: str | None = None
        """A peft adapter's folder, which is then the `pretrained` start."""

        @model_validator(mode="after")
        def _check_saved(self) -> Self:
            if self.saved is None:
                return self
            if self.start != "pretrained":
                raise ValueError("A `saved` adapter is a pretrained start. Add start: pretrained.")
            try:
                rank = saved_lora.read_settings(self.saved)["r"]
            except UserError as error:
                raise ValueError(str(error)) from None
            if rank != self.rank:
                raise ValueError(f"The adapter in '{self.saved}' has rank {rank}. Set that rank.")
            return self

    rates = Rates(
        text_encoder=1e-3,
        causal_lm=1e-3,
        seq2seq_lm=1e-2,
        conv4=1e-2,
        image_encoder=1e-4,
        pretrained_convolutional=3e-4,
        audio_encoder=1e-3,
    )

    @classmethod
    def resources(cls, knobs: Any) -> dict[str, Any]:
        return super().resources(knobs) | (
            saved_lora.read_files(knobs.saved) if knobs.saved else {}
        )

    @classmethod
    def outside_resources(cls, knobs: Any) -> list[str]:
        others = [name for name in super().outside_resources(knobs) if name not in saved_lora.FILES]
        return [*others, knobs.saved] if knobs.saved else others

    @classmethod
    def dev_use(cls, knobs: Any) -> DevUse | None:
        return None if knobs.saved else super().dev_use(knobs)

    def inject(self, model: Any) -> None:
        if self.knobs.saved:
            saved_lora.inject(self.knobs.saved, model)
        else:
            super().inject(model)

    def peft_config(self, layers: list[str]) -> Any:
        from peft import LoraConfig

        # With alpha equal to the rank, BA is added unscaled.
        return LoraConfig(r=self.knobs.rank, lora_alpha=self.knobs.rank, target_modules=layers)

    def initialise(self, model: Any) -> None:
        """A is random and B is zero, so training starts from the pretrained model."""
        from peft.tuners.lora import LoraLayer

        for layer in model.modules():
            if isinstance(layer, LoraLayer):
                layer.reset_lora_parameters("default", init_lora_weights=True)
