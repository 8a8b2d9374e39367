"""Dev inputs as a `MetaNetwork` reads them, each decoded and embedded once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from carbonbench.backbones.capabilities import MetaNetwork


class ItemCache:
    def __init__(self, network: MetaNetwork, inputs: Callable[[list[int]], list[Any]]) -> None:
        self._network, self._inputs = network, inputs
        self._items: dict[int, Tensor] = {}

    def get(self, rows: list[int]) -> list[Tensor]:
        if new := [row for row in dict.fromkeys(rows) if row not in self._items]:
            self._items.update(zip(new, self._network.read(self._inputs(new)), strict=True))
        return [self._items[row] for row in rows]

    def save(self) -> dict[str, Any] | None:
        """An embedding's last digits depend on its batch, so a resumed training needs the same."""
        if not self._network.reads_by_model:
            return None
        items = list(self._items.values())
        sizes = list(map(len, items))
        return {"rows": list(self._items), "sizes": sizes, "values": torch.cat(items).numpy()}

    def restore(self, saved: dict[str, Any] | None) -> None:
        if saved:
            items = torch.tensor(saved["values"]).split(saved["sizes"])
            self._items = dict(zip(saved["rows"], items, strict=True))
