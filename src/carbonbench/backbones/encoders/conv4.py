"""The four-block network of few-shot learning: with fixed random weights, or to be meta-learned."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, final

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional

from carbonbench.backbones.capabilities import Description, Moments, Weights
from carbonbench.backbones.encoders.pixels import BATCH_TOKENS, NOMINAL_PATCH, PixelEncoder, in_rgb
from carbonbench.backbones.kinds import KINDS
from carbonbench.backbones.meta.learnable import SQUARED_LENGTH, Learnable
from carbonbench.backbones.meta.products import billed, convolution
from carbonbench.backbones.neural.flops import FlopMeter

WEIGHT_SEED = 0
EPSILON = 1e-5  # as in torch's batch norm
# From a block's number, its convolution's output, and its norm's scale and shift, to pooled maps.
Norm = Callable[[int, Tensor, Tensor, Tensor], Tensor]


class ImageForm(NamedTuple):
    side: int
    mode: str  # Pillow's
    resample: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    patch: int  # the side of what counts as a token


FORMS = {
    # With ImageNet's mean and spread.
    "conv4": ImageForm(
        84, "RGB", "bilinear", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), NOMINAL_PATCH
    ),
    # For drawings: ink is 1 and paper 0, as the convolutions' padding is.
    "conv4-28": ImageForm(28, "L", "lanczos", (1.0,), (-1.0,), 14),
}


class Conv4Network(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        # NumPy's draws, unlike torch's, are the same on every processor.
        generator = np.random.default_rng(WEIGHT_SEED)
        self.blocks = nn.ModuleList()
        for inputs, outputs in pairwise([channels, *KINDS["conv4"].widths]):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            he_spread = (2 / (9 * inputs)) ** 0.5
            draws = generator.normal(0, he_spread, conv.weight.shape)
            conv.weight.data = torch.from_numpy(draws).float()
            # Pooling before the ReLU gives the same values, with a quarter of its work.
            layers = conv, nn.BatchNorm2d(outputs), nn.MaxPool2d(2), nn.ReLU()
            self.blocks.append(nn.Sequential(*layers))

    def forward(self, maps: Tensor) -> Tensor:
        for block in self.blocks:
            maps = block(maps)
        return maps.flatten(1)


@final
class Conv4(PixelEncoder):
    def load(self) -> None:
        super().load()
        self.form = FORMS[self.name]
        self.adopt(Conv4Network(len(self.form.mean)).to(self.dtype))
        self.model.to(memory_format=self.layout)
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

    def learnable(self, per_word: bool, device: str) -> "LearnableConv4":
        return LearnableConv4(self)

    def turned(self, rows: Tensor) -> Tensor:
        """Under the shift that rotates the final embeddings, if there is one."""
        return self._output_rotation(rows) if self._output_rotation else rows

    def vectors(self, batch: Tensor) -> Tensor:
        return self.model(batch)

    def describe(self) -> Description:
        side, mode, resample, mean, std, patch = self.form
        recipe = {
            "centre_square": side,
            "mode": mode,
            "resample": resample,
            "mean": mean,
            "std": std,
            "pooling": "the whole last feature map",
            "seed": WEIGHT_SEED,
        }
        rule = f"patches of {patch} x {patch} pixels"
        return super().describe() | {"tokenizer": rule, "recipe": recipe}


@final
class LearnableConv4(Learnable):
    """An item is an image's bytes, at the network's size. The backbone's model stays as it is."""

    reads_by_model = False
    default_rate = 5e-3

    def __init__(self, backbone: Conv4) -> None:
        super().__init__(backbone.ledger, backbone.runtime.device, backbone.runtime.fast_paths)
        self._backbone = backbone

    def read(self, inputs: Sequence[Any]) -> list[Tensor]:
        with self.ledger.span("embedding"):
            return self._backbone.squares(inputs)

    def batch(self, items: Sequence[Tensor]) -> Tensor:
        return self._backbone.standardised(torch.stack(list(items)).to(self.device))

    def start(self, item: Tensor) -> None:
        layers = [(block[0], block[1]) for block in self._backbone.model.blocks]
        weights = (w for conv, norm in layers for w in (conv.weight, norm.weight, norm.bias))
        self.weights = list(map(self._placed, weights))
        running = (s for _, norm in layers for s in (norm.running_mean, norm.running_var))
        self.statistics = list(map(self._placed, running))

    def embed(self, batch: Tensor, learning: bool = False) -> Tensor:
        """Ordinary batch norm, which keeps running statistics."""

        def norm(block: int, maps: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
            mean, variance = self.statistics[2 * block : 2 * block + 2]
            return _pooled(functional.batch_norm(maps, mean, variance, scale, shift, learning))

        return self._passes(self.weights, batch, norm, whole=learning) / 2

    def on_support(self, weights: Weights, batch: Tensor) -> tuple[Tensor, Moments]:
        """It normalises after pooling, which is a quarter of the work, and was more accurate."""
        moments: Moments = []

        def norm(block: int, maps: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
            maps = _pooled(maps)
            mean = maps.mean((0, 2, 3), keepdim=True)
            centred = maps - mean
            variance = centred.square().mean((0, 2, 3), keepdim=True)
            moments.extend([mean, (variance + EPSILON).rsqrt()])
            return torch.addcmul(shift[:, None, None], centred, scale[:, None, None] * moments[-1])

        return self._passes(weights, batch, norm, whole=True), moments

    def on_queries(self, weights: Weights, batch: Tensor, moments: Moments) -> Tensor:
        def norm(block: int, maps: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
            mean, inverse_spread = moments[2 * block : 2 * block + 2]
            scale = scale[:, None, None] * inverse_spread
            return torch.addcmul(shift[:, None, None] - mean * scale, _pooled(maps), scale)

        return self._passes(weights, batch, norm, whole=False)

    def _passes(self, weights: Weights, batch: Tensor, norm: Norm, whole: bool) -> Tensor:
        each = self._backbone.size(batch[0])
        size = len(batch) if whole else max(self._backbone.pass_tokens(BATCH_TOKENS) // each, 1)
        with self.ledger.span("tuning" if torch.is_grad_enabled() else "embedding"):
            return torch.cat([self._pass(weights, part, norm) for part in batch.split(size)])

    def _pass(self, weights: Weights, maps: Tensor, norm: Norm) -> Tensor:
        backbone, tokens = self._backbone, len(maps) * self._backbone.size(maps[0])
        for block in range(len(weights) // 3):
            kernel, scale, shift = weights[3 * block : 3 * block + 3]
            # Only the convolutions run at a lower precision, which would lose small updates.
            operands = maps.to(backbone.dtype), kernel.to(backbone.dtype)
            maps = billed(convolution, *operands, self.ledger, self.fast_paths)
            maps = norm(block, maps.to(kernel.dtype), scale, shift).relu()
            if rotation := backbone.rotations.get(block + 1):
                maps = rotation.after_block(backbone.model, (), maps)
        rows = backbone.turned(maps.flatten(1))
        flops = backbone.meter.take()  # of a rotation
        self.ledger.count(tokens=tokens, tokens_stateless=tokens, flops=flops, forward_passes=1)
        # A ReLU leaves half of a unit variance.
        rows = rows * math.sqrt(2 * SQUARED_LENGTH / rows.shape[1])
        if rows.requires_grad:
            rows.register_hook(lambda _: self.ledger.declare(backward_passes=1))
        return rows


def _pooled(maps: Tensor) -> Tensor:
    return functional.max_pool2d(maps, 2)
