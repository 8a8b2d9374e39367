"""Random draws that are the same in every process and release of Python."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from carbonbench.core.hashing import digest

T = TypeVar("T")


def generator(*names: Any) -> random.Random:
    """Use only its `random()`, the one stream that Python promises to keep."""
    return random.Random(int(digest(list(names)), 16))


def below(count: int, rng: random.Random) -> int:
    return int(rng.random() * count)


def between(span: tuple[int, int], rng: random.Random) -> int:
    low, high = span
    return low if low == high else low + below(high - low + 1, rng)


def shuffled(items: Sequence[T], rng: random.Random) -> Iterator[T]:
    """A lazy Fisher-Yates shuffle, so that a few of a million cost only the few."""
    moved: dict[int, int] = {}
    count, draw = len(items), rng.random
    for done in range(count):
        pick = done + int(draw() * (count - done))  # `below`, without its call
        yield items[moved.get(pick, pick)]
        moved[pick] = moved.get(done, done)
