"""Bottleneck adapters (Houlsby et al., 2019), after each attention and each feed-forward part."""

from typing import Annotated, Any

from pydantic import Field

from carbonbench.core.settings import PositiveCount
from carbonbench.methods.common.tuning import Rates, TuningKnobs, TuningMethod


class Adapter(TuningMethod):
    version = 1

    class Knobs(TuningKnobs):
        width: Annotated[PositiveCount, Field(le=4096)] = 16
        """That of each bottleneck."""

    rates = Rates(
        text_encoder=3e-3,
        causal_lm=3e-3,
        seq2seq_lm=3e-3,
        conv4=1e-2,
        image_encoder=3e-4,
        pretrained_convolutional=3e-4,
        audio_encoder=1e-3,
    )

    def inject(self, model: Any) -> None:
        from carbonbench.backbones.tuning.adapter_sites import Bottleneck, roles

        found = roles(model)
        for name in found.attention_outputs + found.feed_forward_outputs + found.convolutions:
            Bottleneck(model.get_submodule(name), self.knobs.width)

    def initialise(self, model: Any) -> None:
        """The way down is random and the way up is zero, so the model starts unchanged."""
        from carbonbench.backbones.tuning.adapter_sites import Bottleneck

        for adapter in model.modules():
            if isinstance(adapter, Bottleneck):
                adapter.down.reset_parameters()
                adapter.up.weight.data.zero_()
                adapter.up.bias.data.zero_()
