"""What the networks of meta-learning share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from carbonbench.backbones.capabilities import Matrix, MetaNetwork, SavedNetwork
from carbonbench.backbones.meta.products import billed, matrix_product
from carbonbench.metering.ledger import Ledger

# About the squared length of a row of features, whatever their number, so that one inner rate and
# one temperature suit all networks.
SQUARED_LENGTH = 32


class Learnable(MetaNetwork):
    def __init__(self, ledger: Ledger, device: str, fast_paths: bool) -> None:
        self.ledger, self.device, self.fast_paths = ledger, torch.device(device), fast_paths
        self.weights = []
        self.statistics: list[Tensor] = []

    def product(self, rows: Tensor, weight: Tensor) -> Tensor:
        return billed(matrix_product, rows, weight, self.ledger, self.fast_paths)

    def save(self) -> SavedNetwork:
        return SavedNetwork(weights=_arrays(self.weights), statistics=_arrays(self.statistics))

    def restore(self, saved: SavedNetwork) -> None:
        self.weights = [self._placed(torch.tensor(array)) for array in saved["weights"]]
        self.restore_statistics(saved["statistics"])

    def restore_statistics(self, saved: list[Matrix]) -> None:
        self.statistics = [self._placed(torch.tensor(array)) for array in saved]

    def _placed(self, values: Tensor) -> Tensor:
        layout = torch.channels_last if values.ndim == 4 else torch.contiguous_format
        return values.to(self.device, torch.float32, copy=True, memory_format=layout)


def _arrays(tensors: Sequence[Tensor]) -> list[Matrix]:
    return [values.detach().to("cpu", copy=True).numpy() for values in tensors]
