"""What every backbone that runs on torch shares: its device, its threads and `rotate`."""

import os
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from torch import nn

from carbonbench.backbones.base import Backbone
from carbonbench.backbones.neural.rotation import Rotation
from carbonbench.backbones.spec import OUTPUT, BackboneSpec, Runtime, rotated_block
from carbonbench.core.errors import UserError
from carbonbench.metering.ledger import Ledger

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_FIRST_PROCESS = os.getpid()


class TorchBackbone(Backbone):
    # A subclass sets both: the module that a method may adapt, and its `FlopMeter`.
    model: Any
    meter: Any

    def __init__(self, spec: BackboneSpec, runtime: Runtime, ledger: Ledger) -> None:
        super().__init__(ledger)
        self.name, self.runtime = spec.name, runtime
        self.kind, self._widths = spec.kind, spec.widths
        self.device, self.dtype = torch.device(runtime.device), DTYPES[runtime.precision]
        self.rotations: dict[int, Rotation] = {}  # by the block that each follows, from 1
        _set_threads(runtime.threads)
        if self.device.type == "cuda":
            _set_up_cuda()
            ledger.synchronize = lambda: torch.cuda.synchronize(self.device)

    def adopt(self, model: Any) -> None:
        """Freezes a model in evaluation mode, so dropout and batch norm stay put in training."""
        self.model = model.to(self.device).eval().requires_grad_(False)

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

    def rate_kinds(self) -> list[str]:
        """What its parts are, as far as that decides a default rate of tuning."""
        return [self.kind]

    def rotate(self, angle: float, rank: int, layer: int | str | None, seed: int) -> None:
        rotation = Rotation(angle, rank, seed, self.meter.watch)
        if layer == OUTPUT:
            self.rotate_output(rotation)
        else:
            number = rotated_block(layer, len(self._widths))
            self.rotations[number] = rotation
            self.blocks()[number - 1].register_forward_hook(rotation.after_block)

    def rotate_output(self, rotation: Rotation) -> None:
        raise NotImplementedError(f"{type(self).__name__} gives no embeddings to rotate.")

    def blocks(self) -> nn.ModuleList:
        """The stack of blocks: the largest list of its depth, in the encoder if there are two."""
        two_stacks = self.kind == "seq2seq_lm"
        stacks = [
            module
            for module in (self.model.get_encoder() if two_stacks else self.model).modules()
            if isinstance(module, nn.ModuleList) and len(module) == len(self._widths)
        ]
        if not stacks:
            raise UserError(
                f"The blocks of '{self.name}' cannot be found.", "Choose another backbone."
            )
        return max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()))


def _set_up_cuda() -> None:
    if not torch.cuda.is_available():
        raise UserError(
            "The study asks for a GPU, and torch finds none.",
            "Install a CUDA build of torch, or set hardware.device to cpu.",
        )
    # By default, cuDNN rounds a convolution's fp32 operands to the ten bits of TF32.
    torch.backends.cudnn.allow_tf32 = False
    # Its attention builds a slow plan for each new shape, and nearly every pack has one.
    torch.backends.cuda.enable_cudnn_sdp(False)


def _set_threads(threads: int) -> None:
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    # Tokenizers would otherwise start a thread for each of the machine's cores.
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    has_pool = threads > 1 and os.getpid() == _FIRST_PROCESS  # a forked child has lost it
    os.environ["TOKENIZERS_PARALLELISM"] = "true" if has_pool else "false"
