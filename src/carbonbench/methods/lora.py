"""LoRA (Hu et al., 2021): each layer's weight W becomes W + BA, and only B and A are trained."""

from typing import Annotated, Any

from pydantic import Field

from carbonbench.core.settings import PositiveCount
from carbonbench.methods.common.saved_lora import SavedKnobs, SavedStart
from carbonbench.methods.common.tuning import Rates, TuningMethod

# Peft refuses the output layer of their mixers, which a fused kernel may pass over.
_MAMBA = {"falcon_h1", "mamba", "mamba2", "falcon_mamba", "nemotron_h"}


class Lora(SavedStart, TuningMethod):
    version = 1

    class Knobs(SavedKnobs):
        rank: Annotated[PositiveCount, Field(le=1024)] = 8
        """That of each update. Alpha equals it."""

    rates = Rates(
        text_encoder=1e-3,
        causal_lm=1e-3,
        seq2seq_lm=1e-2,
        conv4=1e-2,
        image_encoder=1e-4,
        pretrained_convolutional=3e-4,
        audio_encoder=1e-3,
    )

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
