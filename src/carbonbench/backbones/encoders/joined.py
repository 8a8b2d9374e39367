"""An image with its text: an encoder for each, and their vectors side by side."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from carbonbench.backbones.base import as_inputs
from carbonbench.backbones.encoders.encoder import Encoder
from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.backbones.spec import OUTPUT, BackboneSpec, Runtime
from carbonbench.core.inputs import ImageText
from carbonbench.core.types import Support
from carbonbench.metering.ledger import Ledger


class Joined(Encoder):
    """The halves weigh the same, so a cosine is the mean of the images' and the texts'."""

    def __init__(
        self, spec: BackboneSpec, parts: Sequence[Encoder], runtime: Runtime, ledger: Ledger
    ) -> None:
        super().__init__(spec, runtime, ledger)
        self.parts = self._image, self._text = parts
        self.model = nn.ModuleDict({"image": self._image.model, "text": self._text.model})
        # Each part meters its own model. This is for what follows them.
        self.meter = FlopMeter(nn.Identity(), has_formula=True)

    def begin_episode(self, support: Support) -> None:
        for part in self.parts:
            part.begin_episode(support)
        super().begin_episode(support)

    def prepare(self, inputs: Iterable[Any]) -> list[tuple[Any, Any]]:
        pairs = as_inputs(inputs, ImageText, "`ImageText` pairs")
        images = self._image.prepare([pair.image for pair in pairs])
        return list(zip(images, self._text.prepare([pair.text for pair in pairs]), strict=True))

    def size(self, prepared: tuple[Any, Any]) -> int:
        return self._image.size(prepared[0]) + self._text.size(prepared[1])

    def encode(self, prepared: Sequence[tuple[Any, Any]]) -> Tensor:
        images, texts = zip(*prepared, strict=True)
        return torch.cat([self._image.features(images), self._text.features(texts)], 1) / 2**0.5

    def rate_kinds(self) -> list[str]:
        return self._image.rate_kinds() + self._text.rate_kinds()

    def rotate(self, angle: float, rank: int, layer: int | str | None, seed: int) -> None:
        if layer == OUTPUT:
            super().rotate(angle, rank, layer, seed)
        else:
            for part in self.parts:
                part.rotate(angle, rank, layer, seed)

    def notes(self) -> dict[str, Any]:
        return self._image.notes() | self._text.notes()

    def forget_notes(self) -> None:
        self._text.forget_notes()

    def describe(self) -> dict[str, Any]:
        image, text = self._image.describe(), self._text.describe()
        joined = {
            key: " + ".join(dict.fromkeys([image[key], text[key]]))
            for key in ("tokenizer", "flop_estimator", "path")
        }
        return joined | {"recipe": {"image": image["recipe"], "text": text["recipe"]}}
