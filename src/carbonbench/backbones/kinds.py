"""The registry of the kinds of backbone. A new kind is a class and an entry of `KINDS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carbonbench.backbones.files.model_files import ModelFiles
from carbonbench.backbones.files.recipe import read_recipe
from carbonbench.backbones.files.static_recipe import read_static_recipe
from carbonbench.core.inputs import Modality


@dataclass(frozen=True)
class Kind:
    """All that planning knows of a kind, since it never imports the class."""

    modality: Modality
    cls: str  # `module:Class`, where a leading dot stands for this package
    # Each has a version, which enters the keys of results. Raise it when outputs or costs change.
    capabilities: dict[str, int]
    uses_torch: bool = True  # and so the study's device, precision and `fast_paths`
    # Of a kind that is fitted to each support, so that its features differ between episodes and
    # clients: what to use where they must not.
    fixed_alternative: str | None = None
    # Its `embed` also takes a list of texts, whose rows can be compared with those of its inputs.
    reads_names: bool = False
    # Meta-learning trains its own weights, and not a head over them.
    learns_itself: bool = False
    # The library that it needs, which is installed by the extra of the same name.
    extra: str | None = None

    # A kind with no files: what a study calls it and, for `rotate`, the width of each block.
    names: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()

    # A kind in a folder or on the hub: whether these files are of it, and those that it loads.
    # The last entry that recognises them wins, so the more particular kinds come later.
    recognises: Callable[[ModelFiles], bool] = lambda _: False
    loads: Callable[[ModelFiles], list[str]] = ModelFiles.with_tokenizer
    # Reads further settings into a dataclass, and refuses before any job what it cannot follow.
    recipe: Callable[[Path], Any] | None = None


_ENCODER = {"embed": 1, "trainable": 1, "rotate": 1, "learnable": 1}
_SIMULATED = {"embed": 1, "hidden": 1}
KINDS = {
    "tfidf": Kind(
        "text",
        ".tfidf:Tfidf",
        {"embed": 3, "embed_tokens": 3},
        uses_torch=False,
        fixed_alternative="an encoder",
        names=("tfidf",),
    ),
    "identity": Kind(
        "features",
        ".numeric:Identity",
        {"embed": 1, "learnable": 1},
        uses_torch=False,
        names=("identity",),
    ),
    "standardised": Kind(
        "features",
        ".numeric:Standardised",
        {"embed": 1},
        uses_torch=False,
        fixed_alternative="`identity` on columns of like scale",
        names=("standardised",),
    ),
    "simulated_bottleneck": Kind(
        "features",
        ".simulated:SimulatedBottleneck",
        _SIMULATED,
        uses_torch=False,
        names=("simulated_bottleneck",),
    ),
    "simulated_linear": Kind(
        "features",
        ".simulated:SimulatedLinear",
        _SIMULATED,
        uses_torch=False,
        names=("simulated_linear",),
    ),
    "conv4": Kind(
        "image",
        ".encoders.conv4:Conv4",
        _ENCODER,
        names=("conv4", "conv4-28"),
        widths=(64,) * 4,
        learns_itself=True,
    ),
    "text_encoder": Kind(
        "text",
        ".encoders.text_encoder:TextEncoder",
        {"embed": 3, "trainable": 3, "rotate": 1, "learnable": 2, "embed_tokens": 3, "contrast": 2},
        recognises=ModelFiles.is_text_model,
        recipe=read_recipe,
    ),
    "seq2seq_lm": Kind(
        "text",
        ".language.seq2seq:Seq2SeqModel",
        {"score": 1, "generate": 1, "trainable": 1, "rotate": 1},
        recognises=ModelFiles.is_seq2seq_lm,
    ),
    "causal_lm": Kind(
        "text",
        ".language.language_model:LanguageModel",
        {"score": 3, "generate": 3, "trainable": 3, "rotate": 1},
        recognises=ModelFiles.is_causal_lm,
    ),
    "image_encoder": Kind(
        "image",
        ".encoders.image_encoder:ImageEncoder",
        _ENCODER,
        recognises=ModelFiles.is_image_encoder,
        loads=ModelFiles.with_processor,
    ),
    "two_towers": Kind(
        "image",
        ".encoders.two_towers:TwoTowers",
        _ENCODER,
        reads_names=True,
        recognises=ModelFiles.has_two_towers,
        loads=ModelFiles.with_processor_and_tokenizer,
    ),
    "timm": Kind(
        "image",
        ".encoders.timm_encoder:TimmEncoder",
        _ENCODER,
        extra="timm",
        recognises=ModelFiles.is_timm,
        loads=ModelFiles.weights_and_settings,
    ),
    "audio_encoder": Kind(
        "audio",
        ".encoders.audio_encoder:AudioEncoder",
        _ENCODER,
        recognises=ModelFiles.is_audio_encoder,
        loads=ModelFiles.with_processor,
    ),
    "static": Kind(
        "text",
        ".static.model:StaticModel",
        {"embed": 1, "embed_tokens": 1, "learnable": 1},
        uses_torch=False,
        recognises=ModelFiles.is_static,
        loads=ModelFiles.with_vectors,
        recipe=read_static_recipe,
    ),
    # A study writes these in forms of their own: `TEXT + TEXT`, `IMAGE + TEXT`, and a map.
    "averaged": Kind("text", ".averaged:Averaged", {"embed": 1, "learnable": 1}, uses_torch=False),
    "joined": Kind("image_text", ".encoders.joined:Joined", _ENCODER),
    "hosted": Kind("text", ".hosted.model:HostedModel", {"generate": 2}, uses_torch=False),
    # A user's class says for itself what it reads, and whether it needs the device.
    "plugin": Kind("text", ".plugged:Plugged", {"embed": 1, "learnable": 1}, uses_torch=False),
    # The knob `runtime` makes these two from a text or an image encoder.
    "onnx_text": Kind(
        "text", ".onnx.encoders:OnnxTextEncoder", {"embed": 1, "embed_tokens": 1}, uses_torch=False
    ),
    "onnx_image": Kind("image", ".onnx.encoders:OnnxImageEncoder", {"embed": 1}, uses_torch=False),
}
FITTED = {name: kind.fixed_alternative for name, kind in KINDS.items() if kind.fixed_alternative}
