"""What all torch encoders share: the capabilities `embed`, `trainable` and `learnable`."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from carbonbench.backbones.base import LearnableByHead
from carbonbench.backbones.batching import runs
from carbonbench.backbones.capabilities import Edit, Matrix
from carbonbench.backbones.encoders.encoder_tuner import EncoderTuner
from carbonbench.backbones.neural.rotation import PlaneRotation
from carbonbench.backbones.neural.torch_backbone import TorchBackbone


class Encoder(TorchBackbone, LearnableByHead):
    parts: Sequence["Encoder"] = ()  # those that hold the models, where it joins several
    # The most inputs that are held prepared while embedding. An image then takes about 0.6 MB.
    prepared_at_once = 64
    _output_rotation: PlaneRotation | None = None

    @abstractmethod
    def prepare(self, inputs: Iterable[Any]) -> list[Any]:
        """One item an input, by the model's recipe. Training prepares once for all its steps."""

    @abstractmethod
    def size(self, prepared: Any) -> int:
        """How many tokens a pass holds for one prepared item, which is what bounds memory."""

    @abstractmethod
    def encode(self, prepared: Sequence[Any]) -> Tensor:
        """[items, width] in fp32, of any length. It bills its passes."""

    def encode_words(self, prepared: Sequence[Any]) -> Tensor:
        raise TypeError(f"The inputs of '{self.name}' have no words.")

    def features(
        self, prepared: Sequence[Any], per_word: bool = False, unit: bool = True
    ) -> Tensor:
        """[rows, width] in fp32: one an item, or one a word of each in turn.

        It is differentiable, and where autograd records it the bill includes the backward pass.
        """
        rows = self.encode_words(prepared) if per_word else self.encode(prepared)
        if self._output_rotation:
            rows = self._output_rotation(rows)
            self.ledger.declare(flops=self.meter.take())
        return functional.normalize(rows, dim=-1) if unit else rows

    def features_of(
        self, inputs: Iterable[Any], per_word: bool = False, unit: bool = True
    ) -> Tensor:
        """As `features`, from the inputs themselves."""
        # `prepare` says what is wrong with anything but a list of inputs.
        parts = [inputs]
        if isinstance(inputs, list) and inputs:
            parts = list(runs(inputs, lambda _: 1, self.prepared_at_once))
        return torch.cat([self.features(self.prepare(part), per_word, unit) for part in parts])

    def rotate_output(self, rotation: PlaneRotation) -> None:
        self._output_rotation = rotation

    def bill_pass(self, tokens: int, output: Tensor) -> None:
        self.ledger.count(
            tokens=tokens,
            tokens_stateless=tokens,
            flops=self.meter.take(),
            forward_passes=1,
            backward_passes=output.requires_grad,
        )

    def embed(self, inputs: Iterable[Any], unit: bool = True) -> Matrix:
        with self.ledger.span("embedding"), torch.no_grad():
            return self.features_of(inputs, unit=unit).cpu().numpy()

    def trainable(self, inject: Edit) -> EncoderTuner:
        return EncoderTuner(self, inject, self.parts)
