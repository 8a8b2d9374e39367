"""An example's label within an episode, as `Support` describes it for each family."""

import random

from carbonbench.core.episode import Labelled
from carbonbench.data.items import Item
from carbonbench.families.registry import FAMILIES


class Targets:
    def __init__(self, family: str, classes: list[str], rng: random.Random) -> None:
        self._family, self._classes, self._rng = FAMILIES[family], classes, rng

    def shown(self, item: Item) -> Labelled:
        return Labelled(item.id, item.input, *self._family.labels([item], self._classes, self._rng))
