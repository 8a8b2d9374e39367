"""BitFit (Ben Zaken et al., 2022): only the bias terms are trained."""

from typing import Any

from carbonbench.methods.common.tuning import Rates, TuningMethod

# Named so, but added to no layer's output: a recurrence's step size, and a router's balance.
_OTHERS = ("dt_bias", "correction_bias", "expert_bias")


class BitFit(TuningMethod):
    version = 1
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
        """A model whose layers mostly lack a bias, such as Llama or T5, first gets zeros there."""
        from torch import nn

        from carbonbench.backbones.neural.flops import is_linear
        from carbonbench.backbones.tuning.adapter_sites import block_layers, widths

        layers = [model.get_submodule(name) for name in block_layers(model)]
        bare = [layer for layer in layers if layer.bias is None]
        # A convolution's bias lies in the norm that follows it.
        if 2 * sum(map(is_linear, bare)) > len(layers) or not _biases(model):
            for layer in bare:
                # Of its own weight's type, unless that is quantised.
                like = next(w for m in (layer, model) for w in m.parameters() if w.itemsize > 1)
                layer.bias = nn.Parameter(like.new_zeros(widths(layer)[1]))
        for bias in _biases(model):
            bias.requires_grad_()


def _biases(model: Any) -> list[Any]:
    named = model.named_parameters()
    return [
        weight for name, weight in named if name.endswith("bias") and not name.endswith(_OTHERS)
    ]
