"""BitFit (Ben Zaken et al., 2022): only the bias terms are trained."""

from typing import Any

from carbonbench.methods.common.tuning import Rates, TuningMethod


class BitFit(TuningMethod):
    rates = Rates(
        text_encoder=1e-3,
        causal_lm=1e-3,
        seq2seq_lm=1e-2,
        conv4=3e-2,
        image_encoder=3e-4,
        pretrained_convolutional=3e-4,
        audio_encoder=3e-3,
    )

    def inject(self, model: Any) -> None:
        """A model with no bias at all, such as Llama or T5, first gets zeros in its blocks."""
        from torch import nn

        from carbonbench.backbones.tuning.adapter_sites import block_layers, widths

        if not _biases(model):
            for layer in map(model.get_submodule, block_layers(model)):
                layer.bias = nn.Parameter(layer.weight.new_zeros(widths(layer)[1]))
        for bias in _biases(model):
            bias.requires_grad_()


def _biases(model: Any) -> list[Any]:
    return [weight for name, weight in model.named_parameters() if name.endswith("bias")]
