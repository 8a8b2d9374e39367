"""(IA)^3 (Liu et al., 2022): learned vectors scale the keys, the values and the hidden units."""

from typing import Any

from carbonbench.methods.common.tuning import Rates, TuningMethod, add_peft_adapter


class Ia3(TuningMethod):
    version = 1
    rates = Rates(
        text_encoder=1e-2,
        causal_lm=1e-2,
        seq2seq_lm=3e-2,
        conv4=3e-1,
        image_encoder=1e-3,
        pretrained_convolutional=3e-4,
        audio_encoder=1e-3,
    )

    def inject(self, model: Any) -> None:
        """Each vector starts as ones, so the model starts unchanged."""
        from peft import IA3Config

        from carbonbench.backbones.tuning.adapter_sites import roles

        found = roles(model)
        # Peft scales the input of a feed-forward module, and the output of any other.
        hidden = found.feed_forward_outputs
        if layers := found.keys_and_values + hidden + found.convolutions:
            add_peft_adapter(IA3Config(target_modules=layers, feedforward_modules=hidden), model)
