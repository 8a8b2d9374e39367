"""What encoders of images share: each image becomes pixels of one size, and passes take several."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor

from carbonbench.backbones.base import as_inputs
from carbonbench.backbones.batching import runs
from carbonbench.backbones.encoders.encoder import Encoder

# A CPU gains nothing from a pass that outgrows its cache.
BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}
# A convolutional network has no tokens, so it counts what ViT-B/16 would cut from its input.
NOMINAL_PATCH = 16
NOMINAL_RULE = f"patches of {NOMINAL_PATCH} x {NOMINAL_PATCH} pixels"
# A recipe that scales the shorter side would blow a thin strip up to gigabytes before its crop.
MAX_ASPECT = 64


def not_too_thin(image: Image.Image) -> Image.Image:
    if max(image.size) <= (most := MAX_ASPECT * min(image.size)):
        return image
    size = min(image.width, most), min(image.height, most)
    return ImageOps.fit(image, size, Image.Resampling.NEAREST)


def processed(image: Image.Image, processor: Any) -> Tensor:
    """By an image processor of transformers."""
    image = not_too_thin(image) if processor.size.get("shortest_edge") else image
    return torch.from_numpy(processor(image)["pixel_values"][0])


def in_rgb(inputs: Iterable[Any]) -> list[Image.Image]:
    images = as_inputs(inputs, Image.Image, "PIL images")
    return [image if image.mode == "RGB" else image.convert("RGB") for image in images]


class PixelEncoder(Encoder):
    @abstractmethod
    def pixels(self, image: Image.Image) -> Tensor:
        """[channels, height, width], by the recipe."""

    @abstractmethod
    def vectors(self, batch: Tensor) -> Tensor:
        """[images, width], of any length."""

    def prepare(self, inputs: Iterable[Any]) -> list[Tensor]:
        return list(map(self.pixels, in_rgb(inputs)))

    def size(self, prepared: Tensor) -> int:
        return (prepared.shape[1] // NOMINAL_PATCH) * (prepared.shape[2] // NOMINAL_PATCH)

    @property
    def layout(self) -> torch.memory_format:
        """Convolutions are quickest with channels last."""
        return torch.channels_last if self.runtime.fast_paths else torch.contiguous_format

    def encode(self, prepared: Sequence[Tensor]) -> Tensor:
        parts = []
        for images in runs(prepared, self.size, self.pass_tokens(BATCH_TOKENS)):
            batch = torch.stack(images).to(self.device, self.dtype)
            parts.append(self.vectors(batch.contiguous(memory_format=self.layout)))
            self.bill_pass(sum(map(self.size, images)), parts[-1])
        return torch.cat(parts).float()
