"""A known shift inside a real model: activations turned by one angle in a random subspace."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from carbonbench.core.errors import UserError


class PlaneRotation:
    """Turns rank / 2 orthogonal planes by `angle` degrees each, and leaves the rest alone.

    The planes depend on the seed and the width alone, and a higher rank adds to those of a lower.
    """

    def __init__(self, angle: float, rank: int, seed: int, watch: Callable[[Any], None]) -> None:
        self._angle, self._rank, self._seed, self._watch = angle, rank, seed, watch
        self._changes: dict[int, nn.Module] = {}

    def __call__(self, vectors: Tensor) -> Tensor:
        width = vectors.shape[-1]
        if width not in self._changes:
            self._changes[width] = self._change(width, vectors.device)
            self._watch(self._changes[width])
        exact = vectors.float()
        return (exact + self._changes[width](exact)).to(vectors.dtype)

    def after_block(self, _block: nn.Module, _inputs: Any, output: Any) -> Any:
        """A forward hook. It turns each token's state, or each pixel's channels."""
        if isinstance(output, tuple | list):
            return (self.after_block(_block, _inputs, output[0]), *output[1:])
        return self(output.movedim(1, -1)).movedim(-1, 1) if output.ndim == 4 else self(output)

    @torch.inference_mode(False)  # it may be trained through later
    def _change(self, width: int, device: torch.device) -> nn.Module:
        """x -> U (R - I) U'x, where U's columns span the subspace and R turns each pair of them."""
        if self._rank > width:
            raise UserError(
                f"Vectors of width {width} cannot be rotated at rank {self._rank}.",
                f"Choose an even rank from 2 to {width}.",
            )
        draws = np.random.default_rng(self._seed).standard_normal((self._rank, width))
        basis, triangle = np.linalg.qr(draws.T)
        basis *= np.sign(triangle.diagonal())  # the one choice that QR leaves to its library
        cosine, sine = np.cos(np.radians(self._angle)), np.sin(np.radians(self._angle))
        turn = np.kron(np.eye(self._rank // 2), [[cosine - 1, -sine], [sine, cosine - 1]])
        return nn.Sequential(_linear(basis.T), _linear(basis @ turn)).to(device)


def _linear(weight: np.ndarray) -> nn.Linear:
    # On no device, so that making it draws nothing from torch's generator.
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(torch.tensor(weight, dtype=torch.float32), requires_grad=False)
    return layer
