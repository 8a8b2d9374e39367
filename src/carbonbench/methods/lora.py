"""LoRA (Hu et al., 2021): each layer's weight W becomes W + BA, and only B and A are trained."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from carbonbench.core.settings import PositiveCount
from carbonbench.methods.base import DevUse
from carbonbench.methods.common.knobs import as_invalid_value
from carbonbench.methods.common.saved_lora import FILES, inject_saved, read_files, read_settings
from carbonbench.methods.common.tuning import Rates, TuningKnobs, TuningMethod

# Peft refuses the output layer of their mixers, which a fused kernel may pass over.
_MAMBA = {"falcon_h1", "mamba", "mamba2", "falcon_mamba", "nemotron_h"}


class Lora(TuningMethod):
    """With the knob `saved`, that adapter is injected, and nothing is learned on dev."""

    version = 1

    class Knobs(TuningKnobs):
        rank: Annotated[PositiveCount, Field(le=1024)] = 8
        """That of each update. Alpha equals it."""
        saved: str | None = None
        """A peft adapter's folder, which is then the `pretrained` start. `rank` must be the
        adapter's. DoRA, ranks by layer, trained biases, and starts that change the model's own
        weights, such as PiSSA, are refused."""

        @model_validator(mode="after")
        def _check_saved(self) -> Self:
            if self.saved is None:
                return self
            if self.start != "pretrained":
                raise ValueError("A `saved` adapter is a pretrained start. Add start: pretrained.")
            with as_invalid_value():
                rank = read_settings(self.saved)["r"]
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
    def resources(cls, knobs: Any) -> Mapping[str, str | bytes]:
        return {**super().resources(knobs), **(read_files(knobs.saved) if knobs.saved else {})}

    @classmethod
    def outside_resources(cls, knobs: Any) -> list[str]:
        others = [name for name in super().outside_resources(knobs) if name not in FILES]
        return [*others, knobs.saved] if knobs.saved else others

    @classmethod
    def dev_use(cls, knobs: Any) -> DevUse | None:
        return None if knobs.saved else super().dev_use(knobs)

    def inject(self, model: Any) -> None:
        if self.knobs.saved:
            inject_saved(self.knobs.saved, model)
        else:
            super().inject(model)

    def peft_config(self, layers: list[str]) -> Any:
        from peft import LoraConfig

        if self.backbone.kind == "causal_lm" and self.backbone.model.config.model_type in _MAMBA:
            layers = [name for name in layers if not name.endswith(".out_proj")]
        # With alpha equal to the rank, BA is added unscaled.
        return LoraConfig(r=self.knobs.rank, lora_alpha=self.knobs.rank, target_modules=layers)

    def initialise(self, model: Any) -> None:
        """A is random and B is zero, so training starts from the pretrained model."""
        from peft.tuners.lora import LoraLayer

        for layer in model.modules():
            if isinstance(layer, LoraLayer):
                layer.reset_lora_parameters("default", init_lora_weights=True)
