"""Pretrained encoders of sound: Whisper's, which reads spectra, and wav2vec2's kind."""

import json
import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, final

import numpy as np
import torch
import transformers
from scipy.signal import resample_poly
from torch import Tensor
from torch.nn.utils import parametrize

from carbonbench.backbones.base import as_inputs
from carbonbench.backbones.batching import runs
from carbonbench.backbones.capabilities import Description
from carbonbench.backbones.encoders.encoder import Encoder
from carbonbench.backbones.encoders.last_block import LastBlock
from carbonbench.backbones.neural.pretrained import LOCAL, Pretrained
from carbonbench.core.inputs import Audio

BATCH_FRAMES = {"cpu": 256, "cuda": 8192}
WINDOW_SECONDS = 30  # for a model that sets no limit, since attention grows with the square


class AudioWindow(NamedTuple):
    values: Tensor  # what the model takes
    frames: int  # those of its output that hold sound
    padded_frames: int


Clip = list[AudioWindow]


@final
class AudioEncoder(Pretrained, Encoder):
    unread_weights = ("decoder.", "masked_spec_embed")
    vouches_for_formula = True
    _last_block: LastBlock | None = None

    def read_processor(self) -> None:
        self.processor = transformers.AutoFeatureExtractor.from_pretrained(self.folder, **LOCAL)
        self.rate: int = self.processor.sampling_rate
        self.window_seconds = getattr(self.processor, "chunk_length", WINDOW_SECONDS)

    def trim_model(self) -> None:
        config = self.model.config
        self._is_whisper = config.model_type == "whisper"
        if self._is_whisper:
            self.model = self.model.encoder
            self.processor.dither = 0.0  # it would make a clip's embedding random
            self._hop = self.processor.n_samples // config.max_source_positions
            return
        self._hop = math.prod(config.conv_stride)
        # The samples that one frame sees.
        strides = np.cumprod([1, *config.conv_stride[:-1]])
        self._reach = 1 + int(strides @ (np.array(config.conv_kernel) - 1))

    def patch_model(self) -> None:
        if self._is_whisper:
            self._last_block = LastBlock(self.model.layers[-1], "whisper")
            return
        # Weight normalisation would compute this frozen weight again in every pass.
        convolution = self.model.encoder.pos_conv_embed.conv
        if parametrize.is_parametrized(convolution):
            parametrize.remove_parametrizations(convolution, "weight")
            convolution.weight = torch.nn.Parameter(convolution.weight, requires_grad=False)

    def prepare(self, inputs: Iterable[Any]) -> list[Clip]:
        return [self._clip(audio) for audio in as_inputs(inputs, Audio, "`Audio` clips")]

    def size(self, prepared: Clip) -> int:
        return sum(window.padded_frames for window in prepared)

    def encode(self, prepared: Sequence[Clip]) -> Tensor:
        """Only windows of one length share a pass, so no clip is padded for another's sake."""
        limit = self.pass_tokens(BATCH_FRAMES)
        windows = [(owner, window) for owner, clip in enumerate(prepared) for window in clip]
        windows.sort(key=lambda pair: pair[1].values.shape)
        sums: list[Any] = [0] * len(prepared)
        for _, equal in groupby(windows, lambda pair: pair[1].values.shape):
            for batch in runs(equal, lambda pair: pair[1].padded_frames, limit):
                states = self._states([window for _, window in batch])
                for (owner, window), frames in zip(batch, states, strict=True):
                    sums[owner] = sums[owner] + frames[: window.frames].float().sum(0)
        counts = [sum(window.frames for window in clip) for clip in prepared]
        return torch.stack([total / count for total, count in zip(sums, counts, strict=True)])

    def token_rule(self) -> str:
        return f"frames of {1000 * self._hop / self.rate:g} ms"

    def describe(self) -> Description:
        recipe = json.loads(self.processor.to_json_string()) | {
            "resampling": "polyphase",
            "window_seconds": self.window_seconds,
            "pooling": "mean of unpadded frames",
        }
        return super().describe() | {"recipe": recipe}

    def _clip(self, audio: Audio) -> Clip:
        """A long clip is cut into equal windows, and none of it is dropped."""
        samples = np.asarray(audio.samples, dtype=np.float32)
        if audio.rate != self.rate and len(samples):
            samples = resample_poly(samples, self.rate, audio.rate)
        count = max(1, math.ceil(len(samples) / (self.window_seconds * self.rate)))
        return [self._window(piece) for piece in np.array_split(samples, count)]

    def _window(self, samples: np.ndarray) -> AudioWindow:
        if self._is_whisper:
            frames = max(1, math.ceil(len(samples) / self._hop))
            padded_frames = self.model.config.max_source_positions
        else:
            samples = np.pad(samples, (0, max(0, self._reach - len(samples))))
            frames = padded_frames = 1 + (len(samples) - self._reach) // self._hop
        values = self.processor(samples, sampling_rate=self.rate)[self.model.main_input_name][0]
        return AudioWindow(torch.from_numpy(values), frames, padded_frames)

    def _states(self, windows: Sequence[AudioWindow]) -> Tensor:
        """[windows, frames, width], from one pass."""
        if self._last_block:
            self._last_block.rows = max(window.frames for window in windows)
        batch = torch.stack([window.values for window in windows]).to(self.device, self.dtype)
        states = self.model(batch).last_hidden_state
        padded, read = windows[0].padded_frames, states.shape[1]
        keys = len(windows) * padded
        self.meter.attention(keys * padded, states.requires_grad, spared=keys * (padded - read))
        self.bill_pass(sum(window.frames for window in windows), states)
        return states
