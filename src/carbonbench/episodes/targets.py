"""An example's label within an episode, as `Support` describes it for each family."""

import random
from typing import Any

from carbonbench.core.episode import Labelled
from carbonbench.data.items import Item, only_types
from carbonbench.episodes.chance import below


class Targets:
    def __init__(self, family: str, classes: list[str], rng: random.Random) -> None:
        self._family, self._rng = family, rng
        self._index = {name: index for index, name in enumerate(classes)}

    def hidden(self, item: Item) -> Labelled:
        """A query, with all that scoring it needs."""
        return Labelled(item.id, item.input, self._truth(item))

    def shown(self, item: Item) -> Labelled:
        """A support example. A decision is logged under a uniformly random policy."""
        label = self._truth(item)
        if self._family == "decision":
            action = below(len(label), self._rng)
            label = [action, label[action]]
        return Labelled(item.id, item.input, label)

    def _truth(self, item: Item) -> Any:
        if self._family == "classification":
            return self._index[item.label]
        if self._family == "decision":
            return [float(name == item.label) for name in self._index]
        if self._family == "tagging":
            return list(only_types(item.target, self._index))
        return list(item.target) if isinstance(item.target, tuple) else item.target
