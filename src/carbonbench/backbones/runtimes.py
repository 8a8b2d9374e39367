"""The knob `runtime`: a backbone that is made once from a torch encoder, and runs without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

from carbonbench.backbones import registry
from carbonbench.backbones.kinds import KINDS
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core.errors import UserError, suggest
from carbonbench.metering.ledger import Ledger

TORCH = "torch"


@dataclass(frozen=True)
class Target:
    # `module:function`, which takes the loaded encoder, an empty folder and the `options`.
    maker: str
    version: int  # It enters keys. Raise it when the maker's files would give other results.
    # By the kind of the encoder: the kind that loads what is made, and the files of that.
    makes: Mapping[str, tuple[str, list[str]]]
    options: Mapping[str, str] = field(default_factory=dict)


_CONVERT = ".onnx.converting:convert"
_GRAPHS = {
    "text_encoder": ("onnx_text", ["encoder.json", "model.onnx", "tokenizer.json"]),
    "image_encoder": ("onnx_image", ["encoder.json", "model.onnx"]),
}
_AS_THEY_ARE = ("plugin", "timm", "two_towers")
_VECTORS = ["config.json", "model.safetensors", "tokenizer.json"]
RUNTIMES = {
    "onnx": Target(_CONVERT, 2, _GRAPHS, {"runtime": "onnx"}),
    "int8": Target(_CONVERT, 2, _GRAPHS, {"runtime": "int8"}),
    "static": Target(".static.distilling:distil", 1, {"text_encoder": ("static", _VECTORS)}),
}


def on_runtime(spec: BackboneSpec, runtime: object) -> BackboneSpec:
    """It makes nothing. Its identity is the key of its files in the user's cache."""
    if runtime == TORCH:
        return spec
    if not (isinstance(runtime, str) and (target := RUNTIMES.get(runtime))):
        raise UserError(f"Unknown runtime {runtime!r}.", suggest(runtime, [TORCH, *RUNTIMES]))
    if spec.kind == "averaged" and spec.uses_torch:
        parts = [on_runtime(part, runtime) if part.uses_torch else part for part in spec.parts]
        return registry.averaged(spec.name, parts)
    if spec.kind not in target.makes:
        inputs = " or ".join(KINDS[kind].modality for kind in target.makes)
        raise UserError(
            f"`runtime: {runtime}` needs a pretrained {inputs} encoder, and not '{spec.name}'."
            + " It converts no plug-in, timm model or CLIP." * (spec.kind in _AS_THEY_ARE),
            "Remove `runtime`, or keep it to such encoders in a block of `grid` of their own.",
        )
    kind, files = target.makes[spec.kind]
    identity = {f"source {key}": value for key, value in spec.identity.items()}
    version = f"{target.version}.{spec.capabilities['embed']}"
    return replace(
        spec,
        kind=kind,
        identity=identity | {"runtime": runtime, "version": version},
        capabilities=KINDS[kind].capabilities,
        uses_torch=False,
        files=files,
        widths=[],
        source=spec,
    )


def make(spec: BackboneSpec, folder: Path, ledger: Ledger) -> None:
    """Fills the folder. What that costs, less loading the encoder, is the phase `adapt`."""
    assert spec.source
    if registry.is_edited(spec.source):
        raise UserError(f"'{spec.name}' changed after the study was planned.", "Run it again.")
    target = RUNTIMES[spec.identity["runtime"]]
    module, _, name = target.maker.partition(":")
    maker = getattr(import_module(module, __package__), name)
    encoder = registry.load(spec.source, Runtime(), ledger)
    with ledger.phase("adapt"):
        maker(encoder, folder, **target.options)
