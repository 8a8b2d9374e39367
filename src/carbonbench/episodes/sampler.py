"""Episode t as a pure function of the seed, the pool, the sampling settings and t."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, Self

from carbonbench.core.episode import Episode, Labelled, Layout
from carbonbench.core.errors import UserError, listed
from carbonbench.core.hashing import digest
from carbonbench.data.items import Item
from carbonbench.episodes.chance import below, between, generator, shuffled
from carbonbench.episodes.holdout import HoldOuts, capped
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.strata import Place, Units, shared_place, usable_strata
from carbonbench.families.base import Family
from carbonbench.families.registry import DEFAULT_FAMILY, FAMILIES

# Raise it when the same pool and settings would give other episodes.
VERSION = 1
_ATTEMPTS = 200
SUPPORT, QUERIES = 0, 1
_DIVISIONS = 20
_SIDE_OF_PART = {"train": SUPPORT, "test": QUERIES}

Wanted = dict[str, tuple[int, int]]  # shots and queries, by class


class Selection:
    """One attempt at an episode's examples, with every unit on one side."""

    def __init__(self, family: Family, side_of: Mapping[int, int]) -> None:
        self._classes_of = family.classes_of
        self.side_of = dict(side_of)  # by unit
        self.support: list[Item] = []
        self.queries: list[Item] = []
        self.unlabelled: list[Item] = []
        self._chosen: set[str] = set()
        # An example that was drawn for one class counts for any others that it has too.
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
            self._counts[side].update(n for item in items for n in self._classes_of(item))
        return True

    def drop_spare(self, wanted: Mapping[str, tuple[int, int]]) -> None:
        """Leaves no example without which every class would still have its count."""
        for side, examples in enumerate((self.support, self.queries)):
            counts = self._counts[side]
            has_spare = any(counts[name] > own[side] for name, own in wanted.items())
            for item in list(examples) if has_spare else ():
                names = [name for name in self._classes_of(item) if name in wanted]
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

    def mix_in(self, other: Self, share: float, rng: random.Random) -> None:
        """Each example has a stand-in and a threshold, so a higher share replaces a superset."""
        for side in ("support", "queries", "unlabelled"):
            pairs = zip(getattr(self, side), getattr(other, side), strict=True)
            setattr(self, side, [new if rng.random() < share else old for old, new in pairs])

    def in_random_order(self, rng: random.Random) -> tuple[list[Item], list[Item], list[Item]]:
        sides = self.support, self.queries, self.unlabelled
        support, queries, unlabelled = (list(shuffled(side, rng)) for side in sides)
        return support, queries, unlabelled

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
            shown = counts[SUPPORT] / wanted[SUPPORT] if wanted[SUPPORT] else 1.0
            filled = shown, counts[QUERIES] / wanted[QUERIES]
            emptier = QUERIES if filled[QUERIES] < filled[SUPPORT] else SUPPORT
            if filled[emptier] >= 1:
                break
            side = self._side(unit[0], emptier)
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
        if 0 < count <= len(units):  # The first round is enough, and needs no shuffles.
            items = [unit[below(len(unit), rng)] for unit in units][:count]
        else:
            rounds = zip_longest(*(shuffled(unit, rng) for unit in units))
            items = list(islice(filter(None, chain.from_iterable(rounds)), count))
        self._chosen.update([item.id for item in items])
        return items


def shared_units(pool: Iterable[Item]) -> set[int]:
    return {unit for unit, size in Counter(item.unit for item in pool).items() if size > 1}


class Sampler:
    def __init__(
        self,
        pool: list[Item],
        sampling: Sampling,
        seed: int,
        family: str = DEFAULT_FAMILY,
        unlabelled: Sequence[Item] = (),  # from outside the pool, for every hold-out
    ) -> None:
        self._unlabelled = unlabelled
        self._sampling, self._family, self._family_name = sampling, FAMILIES[family], family
        shape: list[object] = [sampling.ways, sampling.shots, sampling.queries]
        self.hold_outs = (
            HoldOuts(pool, sampling.holdout, self._family) if sampling.natural else None
        )
        if self.hold_outs:
            # Tasks that differ only in their cap on the shots share their queries.
            shape = [sampling.queries, sampling.holdout]
        # Unlabelled examples are drawn last, so tasks that differ only in them stay paired.
        options = sampling.model_dump(include={"variable", "stratify"}, exclude_defaults=True)
        self._stream = digest([seed, [*shape, *options.items()], [item.id for item in pool]])
        self.strata = {} if self.hold_outs else usable_strata(pool, sampling, family)
        self._shared_units = shared_units(pool)
        self._sets_thresholds = self._family.label_sets

    def draw(self, index: int, drift: float = 0.0) -> Episode:
        """`drift` is each example's chance to give way to a reserved one of its class."""
        if self.hold_outs:
            return self._hold_out(index, self.hold_outs)
        rng, places = generator(self._stream, index), list(self.strata)
        lap, turn = divmod(index, len(places))
        place = places[turn if self._sampling.stratify else below(len(places), rng)]
        stratum = self.strata[place]
        wanted = self._classes(list(stratum.classes), rng)
        chosen = self._select(stratum.classes, wanted, {}, rng, self.generator(index, "unlabelled"))
        if self._family.label_sets:
            self._add_empty_sets(chosen, stratum.items, wanted, self.generator(index, "empty"))
        if self._sampling.queries == "all":
            any_will_do = self._family.several_classes  # it loses the classes that are not wanted
            chosen.query_all(i for i in stratum.items if any_will_do or i.label in wanted)
        if drift:
            apart = self.generator(index, "drift")
            later = self._select(stratum.reserved, wanted, chosen.side_of, apart, apart)
            chosen.mix_in(later, drift, apart)
        unit = lap if self._sampling.stratify else None
        return self._episode(index, place, list(wanted), *chosen.in_random_order(rng), unit)

    def generator(self, index: int, purpose: str) -> random.Random:
        """For a draw that must leave the episode's other draws as they are."""
        return generator(self._stream, index, purpose)

    def _add_empty_sets(
        self, chosen: Selection, items: list[Item], wanted: Wanted, rng: random.Random
    ) -> None:
        """Examples with none of the classes count as one class more, if there are enough."""
        units: dict[int, list[Item]] = {}
        for item in items:
            if wanted.keys().isdisjoint(self._family.classes_of(item)):
                units.setdefault(item.unit, []).append(item)
        chosen.add_class("", list(units.values()), min(wanted.values()), rng)

    def _hold_out(self, index: int, hold_outs: HoldOuts) -> Episode:
        sampling, family, rng = self._sampling, self._family_name, generator(self._stream, index)
        rest, queries = hold_outs.draw(rng)
        support = capped(rest, sampling.most_shots, family, self.generator(index, "support"))
        shown = {item.id for item in support}
        spare = [item for item in rest if item.id not in shown]
        unlabelled = capped(spare, sampling.unlabelled, family, self.generator(index, "unlabelled"))
        unlabelled += self._unlabelled
        classes = list(shuffled(hold_outs.classes, rng)) if self._family.has_classes else []
        queries = list(shuffled(queries, rng))
        place = shared_place(hold_outs.items)
        return self._episode(index, place, classes, support, queries, unlabelled)

    def _episode(
        self,
        index: int,
        place: Place,
        classes: list[str],
        support: list[Item],
        queries: list[Item],
        unlabelled: list[Item],
        unit: int | None = None,
    ) -> Episode:
        def labelled(items: list[Item], labels: Iterable[Any]) -> list[Labelled]:
            return [Labelled(i.id, i.input, label) for i, label in zip(items, labels, strict=True)]

        family, rng = self._family, self.generator(index, "actions")
        classes, layout = classes if family.has_classes else [], Layout()
        if self._sets_thresholds and len({item.unit for item in support}) < len(support):
            numbers: dict[int, int] = {}
            layout["groups"] = [numbers.setdefault(item.unit, len(numbers)) for item in support]
        return Episode(
            index=index,
            domain=place.domain or None,
            classes=classes,
            support=labelled(support, family.labels(support, classes, rng)),
            queries=labelled(queries, family.truths(queries, classes)),
            unlabelled=[Labelled(item.id, item.input, None) for item in unlabelled],
            language=place.language or None,
            layout=layout,
            round=unit,
            query_units={item.id: item.unit for item in queries if item.unit in self._shared_units},
        )

    def _classes(self, offered: Sequence[str], rng: random.Random) -> Wanted:
        sampling = self._sampling
        ways = between(sampling.way_range, rng) if sampling.way_range else None
        names = list(islice(shuffled(offered, rng), ways))
        shots = [between(sampling.shot_range, rng)] * len(names)
        if sampling.variable and sampling.variable.imbalance:
            shots = [between(sampling.shot_range, rng) for _ in names]
        return {name: (k, sampling.least_queries) for name, k in zip(names, shots, strict=True)}

    def _select(
        self,
        units: Mapping[str, Units],
        wanted: Wanted,
        side_of: Mapping[int, int],
        rng: random.Random,
        unlabelled_rng: random.Random,
    ) -> Selection:
        names, unlabelled = list(wanted), self._sampling.unlabelled
        if self._family.several_classes:
            # The examples of the rare classes often bring enough of the common ones.
            names.sort(key=lambda name: len(units[name]))
        for _ in range(_ATTEMPTS):
            chosen = Selection(self._family, side_of)
            if all(
                chosen.add_class(name, units[name], wanted[name], rng) for name in names
            ) and all(
                chosen.add_unlabelled(units[name], unlabelled, unlabelled_rng) for name in names
            ):
                chosen.drop_spare(wanted)
                return chosen
        raise UserError(
            f"{f'The classes {listed(names)}' if any(names) else 'The examples'} cannot fill both "
            "support and queries while every group, and every repeated input, stays on one side.",
            "Lower shots or queries, use finer groups, or add examples.",
        )
