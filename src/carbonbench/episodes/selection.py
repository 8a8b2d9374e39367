"""One attempt at an episode's examples, with every unit on one side."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, islice, zip_longest

from carbonbench.data.items import Item, classes_of
from carbonbench.episodes.chance import shuffled
from carbonbench.episodes.strata import Units

SUPPORT, QUERIES = 0, 1
_DIVISIONS = 20
_SIDE_OF_PART = {"train": SUPPORT, "test": QUERIES}


class Selection:
    def __init__(self, family: str, side_of: Mapping[int, int]) -> None:
        self._family = family
        self.side_of = dict(side_of)  # by unit
        self.support: list[Item] = []
        self.queries: list[Item] = []
        self.unlabelled: list[Item] = []
        self._chosen: set[str] = set()
        # A tagged sentence that was drawn for one type counts for its other types too.
        self._counts: tuple[Counter[str], Counter[str]] = (Counter(), Counter())

    def add_class(
        self, name: str, units: Units, wanted: tuple[int, int], rng: random.Random
    ) -> bool:
        """False if no division of the units was found that fills both sides."""
        have = (self._counts[SUPPORT][name], self._counts[QUERIES][name])
        lacking = [max(wanted[side] - have[side], 0) for side in (SUPPORT, QUERIES)]
        # First for as many units as examples. Where units are few and uneven, by their sizes.
        for attempt in range(_DIVISIONS):
            taken, placed = self._divide(units, have, wanted, rng, by_size=attempt > 0)
            if all(sum(map(len, own)) >= count for own, count in zip(taken, lacking, strict=True)):
                break
        else:
            return False
        self.side_of |= placed
        for side, examples in enumerate((self.support, self.queries)):
            items = self._take(taken[side], lacking[side], rng)
            examples += items
            self._counts[side].update(n for item in items for n in classes_of(item, self._family))
        return True

    def drop_spare(self, wanted: Mapping[str, tuple[int, int]]) -> None:
        """Leaves no sentence without which every type would still have its count."""
        for side, examples in enumerate((self.support, self.queries)):
            counts = self._counts[side]
            for item in list(examples):
                names = [name for name in classes_of(item, self._family) if name in wanted]
                if all(counts[name] > wanted[name][side] for name in names):
                    examples.remove(item)
                    counts.subtract(names)

    def add_unlabelled(self, units: Units, count: int, rng: random.Random) -> bool:
        free = (unit for unit in shuffled(units, rng) if self._side(unit[0], SUPPORT) == SUPPORT)
        items = self._take(list(islice(filter(None, map(self._fresh, free)), count)), count, rng)
        self.unlabelled += items
        self.side_of |= {item.unit: SUPPORT for item in items}
        return len(items) == count

    def query_all(self, candidates: Iterable[Item]) -> None:
        seen = {item.unit for item in (*self.support, *self.unlabelled)}
        self.queries = [i for i in candidates if i.unit not in seen and i.part != "train"]

    def mix_in(self, other: "Selection", share: float, rng: random.Random) -> None:
        """Each example has a stand-in and a threshold, so a higher share replaces a superset."""
        for side in ("support", "queries", "unlabelled"):
            pairs = zip(getattr(self, side), getattr(other, side), strict=True)
            setattr(self, side, [new if rng.random() < share else old for old, new in pairs])

    def _divide(
        self,
        units: Units,
        have: tuple[int, int],
        wanted: tuple[int, int],
        rng: random.Random,
        by_size: bool,
    ) -> tuple[tuple[Units, Units], dict[int, int]]:
        """What each side takes, and each unit's side. A free unit goes to the emptier one."""
        taken: tuple[Units, Units] = ([], [])
        counts, placed = list(have), {}
        for unit in shuffled(units, rng):
            filled = [counts[side] / wanted[side] for side in (SUPPORT, QUERIES)]
            if min(filled) >= 1:
                break
            side = self._side(unit[0], filled.index(min(filled)))
            if filled[side] < 1 and (fresh := self._fresh(unit)):
                taken[side].append(fresh)
                counts[side] += len(fresh) if by_size else 1
                placed[unit[0].unit] = side
        return taken, placed

    def _side(self, item: Item, if_free: int) -> int:
        return self.side_of.get(item.unit, _SIDE_OF_PART.get(item.part, if_free))

    def _fresh(self, unit: list[Item]) -> list[Item]:
        return [item for item in unit if item.id not in self._chosen]

    def _take(self, units: Units, count: int, rng: random.Random) -> list[Item]:
        """One example from each unit, and a second only where units are few."""
        rounds = zip_longest(*(shuffled(unit, rng) for unit in units))
        items = list(islice(filter(None, chain.from_iterable(rounds)), count))
        self._chosen.update(item.id for item in items)
        return items
