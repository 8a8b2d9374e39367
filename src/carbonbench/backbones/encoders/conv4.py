"""The four-block network of few-shot learning, untrained: its weights are fixed random draws."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from carbonbench.backbones.encoders.pixels import NOMINAL_PATCH, PixelEncoder, in_rgb
from carbonbench.backbones.kinds import CONV4_WIDTHS
from carbonbench.backbones.meta.learnable_conv4 import LearnableConv4
from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.metering.ledger import Ledger

WEIGHT_SEED = 0


class Form(NamedTuple):
    side: int
    mode: str  # Pillow's
    resample: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    patch: int  # the side of what counts as a token


FORMS = {
    # With ImageNet's mean and spread.
    "conv4": Form(
        84, "RGB", "bilinear", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), NOMINAL_PATCH
    ),
    # For drawings: ink is 1 and paper 0, as the convolutions' padding is.
    "conv4-28": Form(28, "L", "lanczos", (1.0,), (-1.0,), 14),
}


class Network(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        # NumPy's draws, unlike torch's, are the same on every processor.
        generator = np.random.default_rng(WEIGHT_SEED)
        self.blocks = nn.ModuleList()
        for inputs, outputs in pairwise([channels, *CONV4_WIDTHS]):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            he_spread = (2 / (9 * inputs)) ** 0.5
            draws = generator.normal(0, he_spread, convolution.weight.shape)
            convolution.weight.data = torch.from_numpy(draws).float()
            # Pooling before the ReLU gives the same values, with a quarter of its work.
            layers = convolution, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU()
            self.blocks.append(nn.Sequential(*layers))

    def forward(self, maps: Tensor) -> Tensor:
        for block in self.blocks:
            maps = block(maps)
        return maps.flatten(1)


class Conv4(PixelEncoder):
    def __init__(self, spec: BackboneSpec, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(spec, runtime, ledger)
        self.form = FORMS[spec.name]
        self.adopt(Network(len(self.form.mean)).to(self.dtype))
        self.model.to(memory_format=torch.channels_last)
        self.meter = FlopMeter(self.model, has_formula=True)

    def squares(self, inputs: Iterable[Any]) -> list[Tensor]:
        """Each [side, side, channels], in bytes."""
        side, resample = self.form.side, Image.Resampling[self.form.resample.upper()]
        images = (image.convert(self.form.mode) for image in in_rgb(inputs))
        fitted = (np.asarray(ImageOps.fit(image, (side, side), resample)) for image in images)
        return [torch.tensor(square).view(side, side, -1) for square in fitted]

    def standardised(self, squares: Tensor) -> Tensor:
        """From [..., side, side, channels] to [..., channels, side, side], laid out as before."""
        mean, std = (
            squares.new_tensor(v, dtype=torch.float32) for v in (self.form.mean, self.form.std)
        )
        return ((squares / 255 - mean) / std).movedim(-1, -3)

    def pixels(self, image: Image.Image) -> Tensor:
        return self.standardised(*self.squares([image]))

    def size(self, prepared: Tensor) -> int:
        return (self.form.side // self.form.patch) ** 2

    def learnable(self, per_word: bool, device: str) -> LearnableConv4:
        return LearnableConv4(self)

    def turned(self, rows: Tensor) -> Tensor:
        """Under the shift that rotates the final embeddings, if there is one."""
        return self._output_rotation(rows) if self._output_rotation else rows

    def vectors(self, batch: Tensor) -> Tensor:
        return self.model(batch)

    def describe(self) -> dict[str, Any]:
        side, mode, resample, mean, std, patch = self.form
        recipe = {
            "centre_square": side,
            "mode": mode,
            "resample": resample,
            "mean": mean,
            "std": std,
        }
        return {
            "tokenizer": f"patches of {patch} x {patch} pixels",
            "recipe": recipe | {"pooling": "the whole last feature map", "seed": WEIGHT_SEED},
            "flop_estimator": self.meter.estimator,
            "path": "batched",
        }
