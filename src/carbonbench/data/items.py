"""Distinct examples, each with its *unit*: all that share its content or its group.

A unit stays whole: in one split, and on one side of an episode.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from carbonbench.core.hashing import digest
from carbonbench.core.inputs import Media, Stored, stored_input
from carbonbench.core.text import comparable
from carbonbench.core.types import Target
from carbonbench.data.examples import Example


class Item(NamedTuple):
    id: str
    input: Stored
    label: str
    domain: str
    unit: int
    target: Target = None
    language: str = ""
    # Under an official split, `train` can only be support, and `test` only a query.
    part: str = ""
    # Set aside for a time or topic shift, and never in a clean episode.
    reserved: bool = False

    @classmethod
    def from_json(cls, row: list[Any]) -> "Item":
        return cls.of(row[0], stored_input(row[1]), *row[2:])

    @classmethod
    def of(cls, name: str, given: Stored, *from_json: Any) -> "Item":
        label, domain, unit, target, *rest = from_json
        target = tuple(target) if isinstance(target, list) else target
        return cls(name, given, label, domain, unit, target, *rest)


Pools = dict[str, list[Item]]  # by split


def content_key(given: Stored) -> Any:
    """Equal for inputs that must not meet. One image counts as one, whatever text goes with it."""
    if isinstance(given, str):
        return comparable(given)
    # Adding 0.0 turns -0.0 into 0.0.
    return given.content if isinstance(given, Media) else tuple(value + 0.0 for value in given)


def distinct_items(
    examples: Iterable[Example], keep_parts: bool, is_reserved: Callable[[Example], bool]
) -> list[Item]:
    """One item for each input and target in each domain, in an order that follows their content."""
    ordered = sorted(examples)
    keys = [content_key(example.input) for example in ordered]
    items: dict[tuple[Any, ...], Item] = {}
    units = linked(keys, [comparable(example.group) for example in ordered])
    for example, key, unit in zip(ordered, keys, units, strict=True):
        given, label, domain = example.input, example.label, example.domain
        part = example.part if keep_parts else ""
        more = (example.target, example.language, part, is_reserved(example))
        identity: tuple[Any, ...] = (domain, label, key)
        caption = comparable(given.text) if isinstance(given, Media) else ""
        if caption or more != (None, "", "", False):
            identity += (caption, *more)
        if identity not in items:
            items[identity] = Item(digest(identity)[:12], given, label, domain, unit, *more)
    return [items[identity] for identity in sorted(items)]


def inputs_with_several_labels(items: Sequence[Item]) -> list[Stored]:
    sizes = Counter(item.unit for item in items)
    first: dict[Any, Item] = {}
    found = {}
    for item in (item for item in items if sizes[item.unit] > 1):
        caption = comparable(item.input.text) if isinstance(item.input, Media) else ""
        key = (content_key(item.input), caption)
        other = first.setdefault(key, item)
        if (other.label, other.target) != (item.label, item.target):
            found[key] = other.input
    return [found[key] for key in sorted(found)]


def linked(*columns: Sequence[Hashable]) -> list[int]:
    """A number for each row, shared with those that have its value in any column, unless blank."""
    rows, firsts = [], []
    for column in columns:
        first_with: dict[Hashable, int] = {}
        for row, value in enumerate(column):
            if value != "" and (first := first_with.setdefault(value, row)) != row:
                rows.append(row)
                firsts.append(first)
    return connected(len(columns[0]), rows, firsts)


def connected(count: int, ones: Iterable[int], others: Iterable[int]) -> list[int]:
    """Each node's connected part, given the edges' ends. Parts are numbered as they first occur."""
    # SciPy has this, but its import would cost every data job more than most tables do.
    parents = list(range(count))

    def root(node: int) -> int:
        while parents[node] != node:
            parents[node] = node = parents[parents[node]]
        return node

    for one, other in zip(ones, others, strict=True):
        parents[root(one)] = root(other)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(root(node), len(numbers)) for node in range(count)]
