"""The kinds of backbone: what each reads and offers, and the class behind it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    modality: str
    cls: str  # as `module:Class` within this package, since importing it may import torch
    # Each version enters the keys of stored results. Raise it when outputs or costs change.
    capabilities: dict[str, int]
    uses_torch: bool = True

    @property
    def loader(self) -> str:
        return f"carbonbench.backbones.{self.cls}"


# The architectures of other modalities, by `model_type`. Each needs a recipe and a token rule.
CLASS_TOKEN_MODELS = ("deit", "dinov2", "dinov2_with_registers", "vit")
CONVOLUTIONAL_MODELS = ("convnext", "convnextv2", "regnet", "resnet")
AUDIO_MODELS = ("hubert", "wav2vec2", "whisper")
CONV4_WIDTHS = [64] * 4

_ENCODER = {"embed": 1, "trainable": 1, "rotate": 1, "learnable": 1}
_TEXT_ENCODER = _ENCODER | {
    "embed": 3,
    "embed_tokens": 3,
    "trainable": 3,
    "learnable": 2,
    "contrast": 2,
}
_LANGUAGE_MODEL = {"score": 1, "generate": 1, "trainable": 1, "rotate": 1}
_CAUSAL = _LANGUAGE_MODEL | {"score": 3, "generate": 3, "trainable": 3}
_SIMULATED = {"embed": 1, "hidden": 1}
# These are fitted to each support, so their features differ between episodes and clients.
# Each has what serves where they must not.
FITTED = {"tfidf": "an encoder", "standardised": "`identity` on columns of like scale"}
KINDS = {
    "tfidf": Kind("text", "tfidf:Tfidf", {"embed": 2, "embed_tokens": 2}, uses_torch=False),
    "identity": Kind(
        "features", "identity:Identity", {"embed": 1, "learnable": 1}, uses_torch=False
    ),
    "standardised": Kind("features", "standardised:Standardised", {"embed": 1}, uses_torch=False),
    "simulated_bottleneck": Kind("features", "simulated:SimulatedBottleneck", _SIMULATED, False),
    "simulated_linear": Kind("features", "simulated:SimulatedLinear", _SIMULATED, False),
    "conv4": Kind("image", "encoders.conv4:Conv4", _ENCODER),
    "text_encoder": Kind("text", "encoders.text_encoder:TextEncoder", _TEXT_ENCODER),
    "image_encoder": Kind("image", "encoders.image_encoder:ImageEncoder", _ENCODER),
    "audio_encoder": Kind("audio", "encoders.audio_encoder:AudioEncoder", _ENCODER),
    "joined": Kind("image_text", "encoders.joined:Joined", _ENCODER),
    "causal_lm": Kind("text", "language.language_model:LanguageModel", _CAUSAL),
    "seq2seq_lm": Kind("text", "language.seq2seq:Seq2SeqModel", _LANGUAGE_MODEL),
    "hosted": Kind("text", "hosted.model:HostedModel", {"generate": 2}, uses_torch=False),
}
