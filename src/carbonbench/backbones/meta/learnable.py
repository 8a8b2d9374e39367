"""What the networks of meta-learning share, and the one over a frozen encoder."""

import math
from collections.abc import Callable, Sequence
from typing import Any, final

import torch
from torch import Tensor

from carbonbench.backbones.capabilities import Matrix, MetaNetwork, Moments, SavedNetwork, Weights
from carbonbench.backbones.meta.products import billed, matrix_product
from carbonbench.backbones.tuning.outer_loop import as_array
from carbonbench.metering.ledger import Ledger

# About the squared length of a row of features, whatever their number, so that one inner rate and
# one temperature suit all networks.
SQUARED_LENGTH = 32
HIDDEN = 128
EPSILON = 1e-6


class Learnable(MetaNetwork):
    def __init__(self, ledger: Ledger, device: str, fast_paths: bool) -> None:
        self.ledger, self.device, self.fast_paths = ledger, torch.device(device), fast_paths
        self.weights = []
        self.statistics: list[Tensor] = []

    def product(self, rows: Tensor, weight: Tensor) -> Tensor:
        return billed(matrix_product, rows, weight, self.ledger, self.fast_paths)

    def save(self) -> SavedNetwork:
        weights, statistics = ([*map(as_array, own)] for own in (self.weights, self.statistics))
        return SavedNetwork(weights=weights, statistics=statistics)

    def restore(self, saved: SavedNetwork) -> None:
        self.weights = [self._placed(torch.tensor(array)) for array in saved["weights"]]
        self.restore_statistics(saved["statistics"])

    def restore_statistics(self, saved: list[Matrix]) -> None:
        self.statistics = [self._placed(torch.tensor(array)) for array in saved]

    def _placed(self, values: Tensor) -> Tensor:
        channels_last = self.fast_paths and values.ndim == 4
        layout = torch.channels_last if channels_last else torch.contiguous_format
        return values.to(self.device, torch.float32, copy=True, memory_format=layout)


@final
class LearnableHead(Learnable):
    """Over a frozen encoder: one residual hidden layer and a scale, which start as its features.

    An item is [rows, width]: one row, or one a word.
    """

    reads_by_model = True
    default_rate = 3e-4

    def __init__(
        self, rows_of: Callable[[Any], Any], ledger: Ledger, device: str, fast_paths: bool = True
    ) -> None:
        super().__init__(ledger, device, fast_paths)
        self._rows_of = rows_of

    def read(self, inputs: Sequence[Any]) -> list[Tensor]:
        return [torch.tensor(rows, dtype=torch.float32) for rows in self._rows_of(inputs)]

    def batch(self, items: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(items)).to(self.device)

    def start(self, item: Tensor) -> None:
        width = item.shape[1]
        down = torch.randn(HIDDEN, width) / width**0.5
        drawn = [down, torch.zeros(HIDDEN), torch.zeros(width, HIDDEN), torch.zeros(())]
        self.weights = list(map(self._placed, drawn))

    def embed(self, batch: Tensor, learning: bool = False) -> Tensor:
        return self._rows(self.weights, batch) * self._length(self.weights) / 2

    def on_support(self, weights: Weights, batch: Tensor) -> tuple[Tensor, Moments]:
        rows = self._rows(weights, batch)
        mean = rows.mean(0)
        spread = ((rows - mean).square().sum(1).mean() + EPSILON).sqrt()
        moments = [mean, self._length(weights) / spread]
        return (rows - mean) * moments[1], moments

    def on_queries(self, weights: Weights, batch: Tensor, moments: Moments) -> Tensor:
        mean, scale = moments
        return (self._rows(weights, batch) - mean) * scale

    def _rows(self, weights: Weights, batch: Tensor) -> Tensor:
        down, bias, up, _ = weights
        # The layer works on values of unit variance, where the rows have unit length.
        root = math.sqrt(batch.shape[1])
        hidden = (self.product(batch * root, down) + bias).relu()
        return batch + self.product(hidden, up) / root

    def _length(self, weights: Weights) -> Tensor:
        return math.sqrt(SQUARED_LENGTH) * weights[-1].exp()
