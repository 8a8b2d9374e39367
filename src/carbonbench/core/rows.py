"""Episodes that refer to rows by number, so that each input is kept once however often it is drawn.

A shard's supervisor reads these, and so they need no array library.
"""

import io
import json
import struct
import zlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from carbonbench.core.episode import SIDES, Episode, Labelled
from carbonbench.core.inputs import Stored, is_features, stored_input
from carbonbench.core.store import DamagedEntry

EVERY_SIDE = (*SIDES, "further")
# Rows to a member of a pool's file. A job unpacks only the members that its episodes use.
_BLOCK = 32


class Row(NamedTuple):
    id: str
    input: Stored


class Rows(Protocol):
    def __getitem__(self, number: int, /) -> Row: ...


def examples_of(rows: Iterable[Row], labels: Iterable[Any]) -> list[Labelled]:
    return [Labelled(name, given, label) for (name, given), label in zip(rows, labels, strict=True)]


@dataclass(frozen=True)
class IndexedEpisode:
    hash: str  # its `content_hash`
    head: Episode  # with no examples
    rows: dict[str, list[int]]  # by side, each example's number
    labels: dict[str, list[Any]]  # by side

    @property
    def index(self) -> int:
        return self.head.index

    def episode(self, rows: Rows, sides: Sequence[str] = EVERY_SIDE) -> Episode:
        filled: dict[str, Any] = {
            side: examples_of(map(rows.__getitem__, self.rows[side]), self.labels[side])
            for side in sides
        }
        return replace(self.head, **filled)

    def to_json(self) -> dict[str, Any]:
        head = {name: own for name, own in vars(self.head).items() if name not in EVERY_SIDE}
        return vars(self) | {"head": head}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            stored["hash"], Episode.from_json(stored["head"]), stored["rows"], stored["labels"]
        )


@dataclass(frozen=True)
class DrawnSpan:
    """Its numbers tell nothing of the labels, and hold only within it."""

    rows: Mapping[int, Row]  # those that it uses, after any shift
    warm_up: IndexedEpisode
    episodes: list[IndexedEpisode]


class Indexer:
    """Gives an example the number of its row in the pool, or else a negative one."""

    def __init__(self, pool: Mapping[int, Row]) -> None:
        self._pool = {row.id: (number, row.input) for number, row in pool.items()}
        self._own: dict[Row, int] = {}

    def take_own(self) -> dict[int, Row]:
        """The shifted or simulated rows so far. Their numbers then begin again."""
        own, self._own = self._own, {}
        return {number: row for row, number in own.items()}

    def index(self, episode: Episode) -> IndexedEpisode:
        sides = {side: getattr(episode, side) for side in EVERY_SIDE}
        emptied: dict[str, Any] = {side: [] for side in EVERY_SIDE}
        return IndexedEpisode(
            hash=episode.content_hash(),
            head=replace(episode, **emptied),
            rows={side: list(map(self._number, own)) for side, own in sides.items()},
            labels={side: [example.label for example in own] for side, own in sides.items()},
        )

    def _number(self, example: Labelled) -> int:
        number, given = self._pool.get(example.id, (0, None))
        if given is example.input or given == example.input:
            return number
        return self._own.setdefault(Row(example.id, example.input), -1 - len(self._own))


def encode_rows(rows: Iterable[Row]) -> bytes:
    """A line of JSON, where features leave only their count, and then those as doubles."""
    listed, arrays = [], []
    for name, given in rows:
        if is_features(given):
            arrays.append(struct.pack(f"<{len(given)}d", *given))
        listed.append((name, len(given) if is_features(given) else given))
    return b"".join([json.dumps(listed).encode(), b"\n", *arrays])


def decode_rows(content: bytes, wanted: Container[int] | None = None) -> list[Row]:
    """All, or those at these places."""
    rows, at = [], content.index(b"\n") + 1
    for place, (name, given) in enumerate(json.loads(content[:at])):
        width = given if isinstance(given, int) else 0
        if wanted is None or place in wanted:
            features = width and struct.unpack_from(f"<{width}d", content, at)
            rows.append(Row(name, features or stored_input(given)))
        at += 8 * width
    return rows


def pool_file(rows: Sequence[Row]) -> bytes:
    """A zip archive, in which a row's number is its place."""
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for block, start in enumerate(range(0, len(rows), _BLOCK)):
            # A ZipInfo has a fixed date, so the same rows give the same file.
            encoded = encode_rows(rows[start : start + _BLOCK])
            archive.writestr(ZipInfo(str(block)), encoded, ZIP_DEFLATED, compresslevel=1)
    return content.getvalue()


def read_pool_file(path: Path, numbers: Iterable[int]) -> dict[int, Row]:
    found: dict[int, Row] = {}
    try:
        with ZipFile(path) as archive:
            for block, own in groupby(sorted(set(numbers)), lambda number: number // _BLOCK):
                places = {number % _BLOCK: number for number in own}
                rows = decode_rows(archive.read(str(block)), places)
                found.update(zip(places.values(), rows, strict=True))
    except (FileNotFoundError, BadZipFile, KeyError, EOFError, zlib.error):
        raise DamagedEntry(path) from None
    return found
