"""What every backbone on torch shares: its device, its threads, its passes and `rotate`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from carbonbench.backbones.base import Backbone
from carbonbench.backbones.capabilities import CanRotate, CanTrain, Description
from carbonbench.backbones.neural.flops import FlopMeter
from carbonbench.backbones.neural.rotation import PlaneRotation
from carbonbench.backbones.spec import OUTPUT, rotated_block
from carbonbench.core.errors import UserError
from carbonbench.core.types import Support

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_FIRST_PROCESS = os.getpid()


class TorchBackbone(Backbone, CanTrain, CanRotate):
    """A subclass's `load` sets `model` and `meter`."""

    meter: FlopMeter
    kernel = "torch"
    restore_weights: Callable[[], None] | None = None  # its tuner's, once it has one

    def load(self) -> None:
        runtime, self.kind = self.runtime, self.spec.kind
        self.device, self.dtype = torch.device(runtime.device), DTYPES[runtime.precision]
        self.rotations: dict[int, PlaneRotation] = {}  # by the block that each follows, from 1
        _set_threads(runtime.threads)
        if self.device.type == "cuda":
            _set_up_cuda(runtime.fast_paths)
            self.ledger.synchronize = lambda: torch.cuda.synchronize(self.device)

    def adopt(self, model: Any) -> None:
        """Freezes a model in evaluation mode, so dropout and batch norm stay put in training."""
        self.model = model.to(self.device).eval().requires_grad_(False)

    def pass_tokens(self, by_device: Mapping[str, int]) -> int:
        """The most in one pass. An input is never split, so 0 gives each a pass of its own."""
        if not self.runtime.fast_paths:
            return 0
        return self.runtime.batch_tokens or by_device[self.device.type]

    def begin_episode(self, support: Support) -> None:
        super().begin_episode(support)
        self.meter.take()
        if self.restore_weights:
            self.restore_weights()

    def describe(self) -> Description:
        return super().describe() | {
            "flop_estimator": self.meter.estimator,
            "path": "batched" if self.runtime.fast_paths else "single",
        }

    def learned(self) -> dict[str, Any]:
        """The weights that a method has made trainable."""
        trained = ((name, w) for name, w in self.model.named_parameters() if w.requires_grad)
        return {name: w.detach().to("cpu", torch.float32, copy=True).numpy() for name, w in trained}

    def recall(self, learned: dict[str, Any]) -> None:
        # Weights that are tied here may have been apart in half precision.
        weights = dict(self.model.named_parameters(remove_duplicate=False))
        with torch.no_grad():
            for name, values in learned.items():
                weights[name].copy_(torch.tensor(values))

    def rotate(self, angle: float, rank: int, layer: int | str | None, seed: int) -> None:
        rotation = PlaneRotation(angle, rank, seed, self.meter.watch)
        if layer == OUTPUT:
            self.rotate_output(rotation)
        else:
            number = rotated_block(layer, len(self.spec.widths))
            self.rotations[number] = rotation
            self.blocks()[number - 1].register_forward_hook(rotation.after_block)

    def rotate_output(self, rotation: PlaneRotation) -> None:
        raise NotImplementedError(f"{type(self).__name__} gives no embeddings to rotate.")

    def first_stack(self) -> nn.Module:
        """The model, or its encoder if it has a decoder too."""
        return self.model

    def blocks(self) -> nn.ModuleList:
        """The stack of blocks: the largest list of its depth."""
        stacks = [
            module
            for module in self.first_stack().modules()
            if isinstance(module, nn.ModuleList) and len(module) == len(self.spec.widths)
        ]
        if not stacks:
            raise UserError(
                f"The blocks of '{self.name}' cannot be found.", "Choose another backbone."
            )
        return max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()))


def _set_up_cuda(fast_paths: bool) -> None:
    if not torch.cuda.is_available():
        raise UserError(
            "The study asks for a GPU, and torch finds none.",
            "Install a CUDA build of torch, or set hardware.device to cpu.",
        )
    # By default, cuDNN rounds a convolution's fp32 operands to the ten bits of TF32.
    torch.backends.cudnn.allow_tf32 = False
    if fast_paths:
        # Its attention builds a slow plan for each new shape, and nearly every pack has one.
        torch.backends.cuda.enable_cudnn_sdp(False)


def _set_threads(threads: int) -> None:
    torch.set_num_threads(threads)
    # Tokenizers would otherwise start a thread for each of the machine's cores.
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    has_pool = threads > 1 and os.getpid() == _FIRST_PROCESS  # a forked child has lost it
    os.environ["TOKENIZERS_PARALLELISM"] = "true" if has_pool else "false"
