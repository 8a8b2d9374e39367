"""Distinct examples, each with its *unit*: all that share its content or its group.

A unit stays whole: in one split, and on one side of an episode.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from carbonbench.core.hashing import digest
from carbonbench.core.inputs import Media, Stored, stored_input
from carbonbench.data.examples import Example, Target, comparable
from carbonbench.data.linking import linked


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
        name, given, label, domain, unit, target, *rest = row
        target = tuple(target) if isinstance(target, list) else target
        return cls(name, stored_input(given), label, domain, unit, target, *rest)


def content_key(given: Stored) -> Any:
    """Equal for inputs that must not meet. One image counts as one, whatever text goes with it."""
    if isinstance(given, str):
        return comparable(given)
    # Adding 0.0 turns -0.0 into 0.0.
    return given.content if isinstance(given, Media) else tuple(value + 0.0 for value in given)


def classes_of(item: Item, family: str) -> Sequence[str]:
    """Its class, or its entity types. A family without classes has one, with no name."""
    return entity_types(item.target) if family == "tagging" else (item.label,)


def entity_types(tags: Any) -> list[str]:
    return sorted({tag[2:] for tag in tags if tag != "O"})


def only_types(tags: Any, kept: Collection[str]) -> tuple[str, ...]:
    return tuple(tag if tag[2:] in kept else "O" for tag in tags)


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
