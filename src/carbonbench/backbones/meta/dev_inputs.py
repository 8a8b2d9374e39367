"""The inputs of a dev episode: read once by a `MetaNetwork`, and changed at random."""

from collections.abc import Callable
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.nn import functional

from carbonbench.backbones.capabilities import Matrix, MetaNetwork

_QUARTER_TURN = torch.tensor([[0.0, -1.0], [1.0, 0.0]])
_MIRROR = torch.tensor([[-1.0, 0.0], [0.0, 1.0]])
# The eight ways to lay a square on itself.
SYMMETRIES = torch.stack([_QUARTER_TURN.matrix_power(n) for n in range(4)])
SYMMETRIES = torch.cat([SYMMETRIES, SYMMETRIES @ _MIRROR])


class SavedItems(TypedDict):
    rows: list[int]
    sizes: list[int]  # how many of `values` each row has
    values: Matrix


class ItemCache:
    def __init__(self, network: MetaNetwork, inputs: Callable[[list[int]], list[Any]]) -> None:
        self._network, self._inputs = network, inputs
        self._items: dict[int, Tensor] = {}

    def get(self, rows: list[int]) -> list[Tensor]:
        if new := [row for row in dict.fromkeys(rows) if row not in self._items]:
            self._items.update(zip(new, self._network.read(self._inputs(new)), strict=True))
        return [self._items[row] for row in rows]

    def save(self) -> SavedItems | None:
        """An embedding's last digits depend on its batch, so a resumed training needs the same."""
        if not self._network.reads_by_model:
            return None
        items = list(self._items.values())
        sizes = list(map(len, items))
        return {"rows": list(self._items), "sizes": sizes, "values": torch.cat(items).numpy()}

    def restore(self, saved: SavedItems | None) -> None:
        if saved:
            items = torch.tensor(saved["values"]).split(saved["sizes"])
            self._items = dict(zip(saved["rows"], items, strict=True))


def augmented(images: Tensor, jitter: float, classes: Tensor | None) -> Tensor:
    """[images, channels, side, side], each under an affine map drawn by torch's CPU generator.

    Each entry of a map, in half sides, is up to `jitter` off the identity's. Given the images'
    `classes`, each class is also turned or mirrored as a whole, which makes a new class of it.
    """
    maps = torch.eye(2, 3) + jitter * (2 * torch.rand(len(images), 2, 3) - 1)
    if classes is not None:
        drawn = torch.randint(len(SYMMETRIES), (int(classes.max()) + 1,))
        maps = SYMMETRIES[drawn[classes.cpu()]] @ maps
    grid = functional.affine_grid(maps.to(images), list(images.shape), align_corners=False)
    moved = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return torch.empty_like(images).copy_(moved)  # in the layout that they came in
