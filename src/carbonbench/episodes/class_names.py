"""Class names as a method sees them."""

import random
from collections.abc import Mapping
from dataclasses import replace
from string import ascii_uppercase

from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.hashing import digest
from carbonbench.episodes.chance import shuffled
from carbonbench.families.registry import FAMILIES


def class_key(true_name: str) -> str:
    """What a memory knows a class by. It shows a method nothing of the name."""
    return digest(["class", true_name])


def renamed(
    episode: Episode, kind: str, descriptions: Mapping[str, str], family: str, rng: random.Random
) -> Episode:
    true = episode.classes
    if kind == "permuted":
        names = _derangement(true, rng)
    elif kind == "abstract":
        names = [_letters(index) for index in range(len(true))]
    else:
        names = [descriptions[name] for name in true]
    name_of = dict(zip(true, names, strict=True))

    def relabelled(example: Labelled) -> Labelled:
        if example.label is None:
            return example
        return example._replace(label=FAMILIES[family].renamed(example.label, name_of))

    return replace(episode.with_examples(relabelled), classes=names, true_classes=true)


def _derangement(names: list[str], rng: random.Random) -> list[str]:
    """Uniform among the orders that leave no name in its place: about one in e."""
    while True:
        order = list(shuffled(names, rng))
        if all(new != old for new, old in zip(order, names, strict=True)):
            return order


def _letters(index: int) -> str:
    """A to Z, then AA."""
    before, last = divmod(index, len(ascii_uppercase))
    return (_letters(before - 1) if before else "") + ascii_uppercase[last]
