"""Full fine-tuning: every weight of the backbone is trained, its embeddings too."""

from typing import Any

from carbonbench.methods.common.tuning import Rates, TuningMethod


class Finetune(TuningMethod):
    version = 1
    rates = Rates(
        text_encoder=1e-4,
        causal_lm=1e-4,
        seq2seq_lm=3e-4,
        conv4=3e-3,
        image_encoder=1e-6,
        pretrained_convolutional=3e-5,
        audio_encoder=3e-6,
    )

    def setup(self) -> None:
        self.backbone.splits_experts = False  # it reaches them fused, which is quicker
        super().setup()

    def inject(self, model: Any) -> None:
        model.requires_grad_()
