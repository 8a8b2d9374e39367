"""A pool, arranged for drawing: by domain and language, then by class, then by unit."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from carbonbench.data.items import Item
from carbonbench.episodes.settings import Sampling
from carbonbench.families.base import Family
from carbonbench.families.registry import FAMILIES

Units = list[list[Item]]


class Place(NamedTuple):
    """What the examples of one episode have in common."""

    domain: str
    language: str

    def __str__(self) -> str:
        language = f"language '{self.language}'" * (self.language not in ("", self.domain))
        return " in ".join(filter(None, [f"domain '{self.domain}'" * bool(self.domain), language]))


def shared_place(items: Collection[Item]) -> Place:
    """With a blank for what they differ in."""
    domains, languages = {item.domain for item in items}, {item.language for item in items}
    return Place(*(names.pop() if len(names) == 1 else "" for names in (domains, languages)))


@dataclass
class Stratum:
    items: list[Item] = field(default_factory=list)
    classes: dict[str, Units] = field(default_factory=dict)
    reserved: dict[str, Units] = field(default_factory=dict)


class Shortfall(NamedTuple):
    size: int
    need: int
    where: str  # "", or which of the class's examples were counted
    reason: str
    # There are enough, but no division of their units fills both sides.
    indivisible: bool = False


def arrange(pool: Iterable[Item], family: Family) -> dict[Place, Stratum]:
    strata: dict[tuple[str, str], Stratum] = defaultdict(Stratum)
    units: dict[tuple[str, str, bool, str], dict[int, list[Item]]] = defaultdict(dict)
    for item in pool:
        if not item.reserved:
            strata[item.domain, item.language].items.append(item)
        for name in family.classes_of(item):
            by_unit = units[item.domain, item.language, item.reserved, name]
            by_unit.setdefault(item.unit, []).append(item)
    for (domain, language, reserved, name), by_unit in sorted(units.items()):
        stratum = strata[domain, language]
        (stratum.reserved if reserved else stratum.classes)[name] = list(by_unit.values())
    return {Place(*place): strata[place] for place in sorted(strata)}


class Needs:
    """What a class must hold, to be drawn into any episode of a pool."""

    def __init__(self, pool: list[Item], sampling: Sampling) -> None:
        self._has_reserve = any(item.reserved for item in pool)
        shots, queries = sampling.shot_range[1], sampling.least_queries
        support = {"shots": shots, "unlabelled": sampling.unlabelled}
        self._sides = (sum(support.values()), queries)
        self._by_part = {"": {**support, "queries": queries}}
        if any(item.part for item in pool):
            self._by_part = {"train": support, "test": {"queries": queries}}

    def shortfall(self, stratum: Stratum, name: str) -> Shortfall | None:
        subsets = {"": stratum.classes}
        if self._has_reserve:
            subsets = {"unshifted": stratum.classes, "shifted": stratum.reserved}
        for subset, classes in subsets.items():
            for part, counts in self._by_part.items():
                sizes = [len(unit) for unit in classes.get(name, []) if unit[0].part == part]
                size, need = sum(sizes), sum(counts.values())
                if size < need or not (part or _divisible(sizes, *self._sides)):
                    reason = " + ".join(f"{n} {what}" for what, n in counts.items() if n)
                    where = " ".join(filter(None, [subset, part and f"official {part}"]))
                    return Shortfall(size, need, where, reason, indivisible=size >= need)
        return None


def _divisible(sizes: list[int], support: int, queries: int) -> bool:
    """Whether some of the units hold enough for the support, and the rest for the queries."""
    if len(sizes) >= support + queries:
        return True
    sums = {0}
    for size in sizes:
        sums |= {total + size for total in sums if total < support}
    most = sum(sizes) - queries
    return any(support <= total <= most for total in sums)


def usable_strata(pool: list[Item], sampling: Sampling, family: str) -> dict[Place, Stratum]:
    """Without the classes that are too small, and the strata that then have too few."""
    strata, needs = arrange(pool, FAMILIES[family]), Needs(pool, sampling)
    for stratum in strata.values():
        for name in [name for name in stratum.classes if needs.shortfall(stratum, name)]:
            del stratum.classes[name]
    least = sampling.least_classes(family)
    return {place: stratum for place, stratum in strata.items() if len(stratum.classes) >= least}
