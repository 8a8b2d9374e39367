"""A bottleneck adapter, as a module that follows one layer."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from carbonbench.backbones.neural.flops import CONVOLUTION
from carbonbench.backbones.tuning.adapter_sites import widths


class Bottleneck(nn.Module):
    """Turns the layer's output h into h + up(gelu(down(h))): each token's, or each pixel's."""

    def __init__(self, layer: Any, width: int) -> None:
        super().__init__()
        outer, device = widths(layer)[1], layer.weight.device
        self.down = nn.Linear(outer, width, device=device)
        self.up = nn.Linear(width, outer, device=device)
        self._axis = 1 if isinstance(layer, CONVOLUTION) else -1
        # The layer keeps its place and its type, which the model's own code may rely on.
        layer.bottleneck = self
        layer.register_forward_hook(lambda _layer, _inputs, output: self(output))

    def forward(self, states: Tensor) -> Tensor:
        rows = states.movedim(self._axis, -1).to(self.down.weight.dtype)
        change = self.up(functional.gelu(self.down(rows)))
        return states + change.to(states.dtype).movedim(-1, self._axis)
