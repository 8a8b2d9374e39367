"""A backbone as a study knows it, before any model is loaded."""

from dataclasses import dataclass, field
from typing import Any

OUTPUT = "output"  # as a rotation's layer: the final embeddings


@dataclass(frozen=True)
class BackboneSpec:
    name: str  # as the user wrote it
    kind: str  # one of kinds.KINDS
    # What enters the key: a hub name with its revision, or a folder's content hash.
    identity: dict[str, str]
    # What it offers, each with the version of the shared code behind it.
    capabilities: dict[str, int]
    uses_torch: bool
    # The files that loading reads, relative to the model's folder.
    files: list[str] = field(default_factory=list)
    # The kinds of input that it reads, as core/inputs.py names them.
    modalities: list[str] = field(default_factory=lambda: ["text"])
    # The width of each block's output, where it offers `rotate`.
    widths: list[int] = field(default_factory=list)
    # The image's encoder and the text's, in a joined backbone, or those that are averaged.
    parts: list["BackboneSpec"] = field(default_factory=list)
    # A hosted model's `hosted.settings.Service`, as JSON. It names the key's variable only.
    service: dict[str, Any] = field(default_factory=dict)
    # What its makers ask to be put before each text, where its files name no default prompt.
    prefix: str = ""
    # The torch encoder that it is made from, where the knob `runtime` asks for that.
    source: "BackboneSpec | None" = None
    # Of a user's class: `file.py:Class` or `module:Class`, and where each of its `files` lies.
    plugin: str = ""
    paths: dict[str, str] = field(default_factory=dict)

    @property
    def has_model(self) -> bool:
        """Whether it runs a model here, whose embeddings no support bears on."""
        return bool(self.uses_torch or self.files or self.parts or self.plugin)

    @property
    def plugins(self) -> list[str]:
        """The classes of a user's that loading it runs."""
        return [*filter(None, [self.plugin]), *(own for p in self.parts for own in p.plugins)]

    @property
    def label(self) -> str:
        made = next((part for part in self.parts or [self] if part.source), None)
        return f"{self.name} on {made.identity['runtime']}" if made else self.name


@dataclass(frozen=True)
class Runtime:
    device: str = "cpu"  # or cuda
    precision: str = "fp32"  # or bf16, fp16
    threads: int = 1
    # The most tokens in one pass, though one text is never split. None leaves it to the backbone.
    batch_tokens: int | None = None
    # False leaves torch and transformers as they are, and gives each input a pass of its own.
    fast_paths: bool = True


def rotated_block(layer: int | str | None, depth: int) -> int:
    """The block, from 1, that a rotation follows. By default it is the middle one."""
    if layer is None:
        return (depth + 1) // 2
    return depth if layer == OUTPUT else int(layer)
