"""A memory's examples, in rows that its index shares. Each class is one run of rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from carbonbench.core import media
from carbonbench.core.inputs import Media, stored_input
from carbonbench.data.items import Item

STORED = "shelf"  # its name in an index's artefact, which exports hold


def corpus_items(pool: Iterable[Item]) -> list[Item]:
    """What a memory holds of a pool, with nothing in it that depends on the other pools."""
    kept = (item._replace(unit=0) for item in pool if not item.reserved)
    return sorted(kept, key=lambda item: (item.label, item.id))


@dataclass(frozen=True)
class Corpus:
    """Its fields are an artefact as they stand."""

    ids: list[str]
    inputs: list[Any]  # as stored
    targets: list[Any]
    names: list[str]  # of the classes. A family that has none, or several a row, has one: ""
    starts: np.ndarray  # each class's first row, and then the number of rows
    files: np.ndarray  # the bytes of all images and clips, in a row
    offsets: np.ndarray

    @classmethod
    def of(cls, items: list[Item], read: Callable[[Media], bytes]) -> "Corpus":
        """`items` are `corpus_items`."""
        sizes = {name: len(list(run)) for name, run in groupby(item.label for item in items)}
        files = [read(item.input) for item in items if isinstance(item.input, Media)]
        return cls(
            ids=[item.id for item in items],
            inputs=[item.input for item in items],
            targets=[item.target for item in items],
            names=list(sizes),
            starts=np.array([0, *accumulate(sizes.values())]),
            files=np.frombuffer(b"".join(files), np.uint8),
            offsets=np.array([0, *accumulate(map(len, files))]),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def classes(self) -> list[range]:
        return [range(*ends) for ends in pairwise(self.starts.tolist())]

    def class_of(self, rows: np.ndarray) -> np.ndarray:
        return self.starts.searchsorted(rows, side="right") - 1

    def input(self, row: int) -> Any:
        """As a method sees it."""
        if not isinstance(given := stored_input(self.inputs[row]), Media):
            return given
        return media.as_seen(given, self.files[self.offsets[row] : self.offsets[row + 1]].tobytes())
