"""The capability `learnable`: a small network for meta-learning, as a function of its weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from carbonbench.backbones.meta.products import linear
from carbonbench.metering.ledger import Ledger

Weights = list[Tensor]
Moments = list[Tensor]  # of a support, by which its queries are normalised too
# About the squared length of a row of features, whatever their number, so that one inner rate and
# one temperature suit all networks.
SQUARED_LENGTH = 32


class Learnable(ABC):
    """An input is first `read` into an *item*, which no weight bears on."""

    # Whether reading runs a model, so that a checkpoint should keep its results.
    reads_by_model: ClassVar[bool]
    default_rate: ClassVar[float]  # Adam's, in meta-training

    def __init__(self, ledger: Ledger, device: str) -> None:
        self.ledger, self.device = ledger, torch.device(device)
        self.weights: Weights = []
        self.statistics: list[Tensor] = []  # learned too, but not by gradient

    @abstractmethod
    def read(self, inputs: Sequence[Any]) -> list[Tensor]:
        """One item an input."""

    @abstractmethod
    def batch(self, items: Sequence[Tensor]) -> Tensor:
        """One row an item, or one a word of each in turn."""

    @abstractmethod
    def start(self, item: Tensor) -> None:
        """Makes untrained weights for items like this one."""

    @abstractmethod
    def embed(self, batch: Tensor, learning: bool = False) -> Tensor:
        """[rows, width], by its own weights. Unless it is `learning`, no row bears on another."""

    @abstractmethod
    def on_support(self, weights: Weights, batch: Tensor) -> tuple[Tensor, Moments]:
        """[rows, width], normalised by the moments of these very rows."""

    @abstractmethod
    def on_queries(self, weights: Weights, batch: Tensor, moments: Moments) -> Tensor:
        """[rows, width]. No row bears on another."""

    def product(self, rows: Tensor, weight: Tensor) -> Tensor:
        """`rows @ weight.T`, billed."""
        return linear(rows, weight, self.ledger)

    def save(self) -> dict[str, Any]:
        return {"weights": arrays(self.weights), "statistics": arrays(self.statistics)}

    def restore(self, saved: dict[str, Any]) -> None:
        self.weights = [self._placed(torch.tensor(array)) for array in saved["weights"]]
        self.restore_statistics(saved["statistics"])

    def restore_statistics(self, saved: list[Any]) -> None:
        self.statistics = [self._placed(torch.tensor(array)) for array in saved]

    def _placed(self, values: Tensor) -> Tensor:
        layout = torch.channels_last if values.ndim == 4 else torch.contiguous_format
        return values.to(self.device, torch.float32, copy=True, memory_format=layout)


def arrays(tensors: Sequence[Tensor]) -> list[Any]:
    return [values.detach().to("cpu", copy=True).numpy() for values in tensors]
