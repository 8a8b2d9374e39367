"""Dev, test, diagnostic and memory pools, between which nothing leaks.

The study's seed plays no part, so that no seed tests on what another seed tuned on.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.hashing import digest
from carbonbench.core.text import comparable
from carbonbench.data.examples import Example
from carbonbench.data.items import Item, Pools, content_key, distinct_items
from carbonbench.data.split_settings import DEV_MEMORY, DEV_SHARE, Regime, Split
from carbonbench.families.registry import DEFAULT_FAMILY, FAMILIES

# Raise it when the same examples would give other pools.
VERSION = 1
PARTS = ("train", "validation", "test")
Key = TypeVar("Key", bound=Hashable)


@dataclass
class Splitter:
    split: Split
    regime: Regime = "in_domain"
    family: str = DEFAULT_FAMILY
    warnings: list[str] = field(default_factory=list)

    def pools(
        self, examples: Sequence[Example], source: Sequence[Example] = (), same_groups: bool = False
    ) -> Pools:
        """`same_groups`: whether a group's name means the same in the source."""
        split = self.split
        items = distinct_items(examples, split.official, _reserved_by(examples, split))
        if source:
            dev = self._source(source, examples, same_groups)
            pools = self._by_example(items, dev=False) | {"dev": dev}
        elif self.regime == "cross_domain":
            pools = self._by_domain(items)
        elif self.regime == "cross_label":
            pools = self._by_class(items)
        else:
            pools = self._by_example(items)
        if split.memory and self.regime == "cross_domain":
            dealt = _deal_units(pools["dev"], {"memory": split.memory}, rest="dev")
            pools |= {"dev": dealt["dev"], DEV_MEMORY: dealt["memory"]}
        pools["memory"] = [item for item in pools["memory"] if not item.reserved]
        if split.official:
            # Only the test pool has a file for each side, and not where the classes differ.
            for name in pools.keys() - ({"test"} if self.regime != "cross_label" else set()):
                pools[name] = [item._replace(part="") for item in pools[name]]
        return pools

    def _by_example(self, items: list[Item], dev: bool = True) -> Pools:
        shares = self.split.shares | ({} if dev else {"dev": 0})
        if not self.split.official:
            return _deal_units(items, shares)
        train, validation, test = self._parts(items)
        trained, tested = ({item.label for item in part} for part in (train, test))
        if trained and tested and not trained & tested:
            cause = "The official train and test parts have no class in common."
            raise UserError(cause, "Set regime: cross_label.")
        if validation and shares["dev"]:
            cause = "The data has a validation part, which is dev under the official split."
            raise UserError(cause, "Remove split.dev.")
        pools = _deal_units(train, shares)
        pools["test"] += test
        pools["dev"] += validation if dev else []
        return pools

    def _parts(self, items: list[Item]) -> list[list[Item]]:
        """Train, validation and test. A unit in several stays in the last, so test is whole."""
        found = {item.part for item in items}
        if missing := [part for part in ("train", "test") if part not in found]:
            raise UserError(
                f"The split is official, but the data has no {' or '.join(missing)} part.",
                "Name the column of parts in dataset.part, or split by shares: {dev: 0.3}.",
            )
        if unplaced := sum(not item.part for item in items):
            self.warnings.append(f"{unplaced:,} examples are in no official part, and are unused.")
        parts = [[item for item in items if item.part == part] for part in PARTS]
        last = {item.unit: item.part for part in parts for item in part}
        kept = [[item for item in part if item.part == last[item.unit]] for part in parts]
        self._left_out(sum(map(len, parts)) - sum(map(len, kept)), "a later official part")
        return kept

    def _by_class(self, items: list[Item]) -> Pools:
        family, assigned = FAMILIES[self.family], self._class_splits(items)
        if family.several_classes and not self.split.official:
            # Examples are dealt too, and each then loses the classes of the other splits.
            share = self.split.dev or DEV_SHARE * bool(self.split.dev_classes)
            pools = _deal_units(items, self.split.shares | {"dev": share})
            for name in pools.keys() - {"memory"}:
                kept = {kind: kind for kind in assigned if assigned[kind] == name}
                pools[name] = [
                    item._replace(target=family.with_classes(item.target, kept))
                    for item in pools[name]
                ]
            return pools
        if self.split.official:
            items = [item for part in self._parts(items) for item in part]
        pools = _deal_units(items, {"memory": self.split.memory})

        def split_of(item: Item) -> str:
            return next((assigned[name] for name in family.classes_of(item)), "dev")

        return self._apart(pools["test"], split_of) | {"memory": pools["memory"]}

    def _class_splits(self, items: list[Item]) -> dict[str, str]:
        split, classes_of = self.split, FAMILIES[self.family].classes_of
        domain = {name: i.domain for i in reversed(items) for name in classes_of(i)}
        fixed = dict.fromkeys(_known(split.dev_classes, domain, "class"), "dev")
        shares = {"dev": 0 if fixed else split.dev, "diagnostic": split.diagnostic}
        rest = "test"
        if split.official:
            tested = {name for i in items if i.part == "test" for name in classes_of(i)}
            others = {n for i in items if i.part in PARTS[:2] for n in classes_of(i)}
            if shared := sorted(tested & others):
                raise UserError(
                    f"The official test part shares classes with the others: {listed(shared)}.",
                    "Use regime: in_domain, or split the classes by shares: {dev: 0.3}.",
                )
            fixed, rest = dict.fromkeys(tested, "test"), "dev"
        strata = defaultdict(list)
        for name in sorted(domain.keys() - fixed.keys(), key=digest):
            strata[domain[name]].append(name)
        return _deal(strata.values(), shares, rest) | fixed

    def _by_domain(self, items: list[Item]) -> Pools:
        domains = sorted({item.domain for item in items}, key=digest)
        if len(domains) < 2:
            found = "one" if any(domains) else "none"
            raise UserError(
                f"cross_domain needs two domains, but the data has {found}.",
                "Name their column in dataset.domain, or a second data set as `source`.",
            )
        count = min(max(int(self.split.dev * len(domains) + 0.5), 1), len(domains) - 1)
        dev = _known(self.split.dev_domains, domains, "domain")
        dev = dev or set(domains[: count if self.split.dev or self.split.official else 0])
        if len(dev) == len(domains):
            raise UserError("Every domain is in split.dev_domains.", "Leave one out, for test.")
        sides = self._apart(items, lambda item: "dev" if item.domain in dev else "test")
        return self._by_example(sides["test"], dev=False) | {"dev": sides["dev"]}

    def _source(
        self, examples: Sequence[Example], target: Sequence[Example], same_groups: bool
    ) -> list[Item]:
        """The target stays whole, so that its test episodes are the same for every source."""
        renamed = [e._replace(domain=f"source/{e.domain}".removesuffix("/")) for e in examples]
        items = distinct_items(renamed, False, lambda _: False)
        tested = {content_key(example.input) for example in target}
        groups = {comparable(example.group) for example in target if example.group and same_groups}
        tested |= {content_key(e.input) for e in examples if comparable(e.group) in groups}
        leaks = {item.unit for item in items if content_key(item.input) in tested}
        if not (kept := [item for item in items if item.unit not in leaks]):
            raise UserError(
                "Every example of the source shares content or a group with the data set.",
                "Name another source, or use one data set with split.dev_domains.",
            )
        self._left_out(len(items) - len(kept), "the data that is tested on")
        return kept

    def _apart(self, items: list[Item], split_of: Callable[[Item], str]) -> Pools:
        """Each item in its own split. A unit with several, as translations have, keeps only one."""
        splits = defaultdict(set)
        for item in items:
            splits[item.unit].add(split_of(item))
        torn = [item for item in items if len(splits[item.unit]) > 1]
        diagnostic = self.split.diagnostic if self.regime == "cross_label" else 0
        shares = {"dev": self.split.dev or DEV_SHARE, "diagnostic": diagnostic}
        for unit, name in _unit_splits(torn, shares).items():
            splits[unit] = {name if name in splits[unit] else max(splits[unit])}
        pools = _gathered(
            (item, split_of(item)) for item in items if split_of(item) in splits[item.unit]
        )
        self._left_out(len(items) - sum(map(len, pools.values())), "another split")
        return pools

    def _left_out(self, count: int, where: str) -> None:
        if count:
            self.warnings.append(
                f"{count:,} example{'s are' if count > 1 else ' is'} left out, for sharing content "
                f"or a group with one in {where}."
            )


def _known(names: Collection[str], present: Collection[str], what: str) -> set[str]:
    for name in names:
        if name not in present:
            raise UserError(f"The split names an unknown {what}, '{name}'.", suggest(name, present))
    return set(names)


def _deal_units(items: list[Item], shares: Mapping[str, float], rest: str = "test") -> Pools:
    assigned = _unit_splits(items, shares, rest)
    return _gathered((item, assigned[item.unit]) for item in items)


def _unit_splits(
    items: list[Item], shares: Mapping[str, float], rest: str = "test"
) -> dict[int, str]:
    """Each class gives the same shares of its units."""
    # A unit with several classes counts under the first, and its first id places it at random.
    strata = defaultdict(list)
    for first in sorted({i.unit: i for i in reversed(items)}.values(), key=lambda item: item.id):
        strata[first.domain, first.language, first.label, first.reserved].append(first.unit)
    return _deal(strata.values(), shares, rest)


def _deal(
    strata: Iterable[list[Key]], shares: Mapping[str, float], rest: str = "test"
) -> dict[Key, str]:
    assigned = {}
    for members in strata:
        start, total = 0, 0.0
        for name, share in shares.items():
            total += share
            stop = int(total * len(members) + 0.5)
            assigned.update(dict.fromkeys(members[start:stop], name))
            start = stop
        assigned.update(dict.fromkeys(members[start:], rest))
    return assigned


def _gathered(placed: Iterable[tuple[Item, str]]) -> Pools:
    pools: Pools = {"dev": [], "test": [], "diagnostic": [], "memory": []}
    for item, name in placed:
        pools[name].append(item)
    return pools


def _reserved_by(examples: Sequence[Example], split: Split) -> Callable[[Example], bool]:
    """Whether an example is set aside."""
    if split.later:
        times = sorted(example.time for example in examples if example.time is not None)
        if len(times) < len(examples):
            raise UserError(
                f"split.later needs a time for each example, but {len(examples) - len(times):,} "
                "have none.",
                "Name their column in dataset.time.",
            )
        last_clean = times[max(int((1 - split.later) * len(times) + 0.5) - 1, 0)]
        if last_clean == times[-1]:
            cause = f"The latest {split.later:.0%} of the examples are no later than the rest."
            raise UserError(cause, "Raise split.later, or use a finer time.")
        return lambda example: example.time is not None and example.time > last_clean
    known = {example.topic for example in examples} - {""} if split.topics else set()
    for topic in split.topics:
        if topic not in known:
            fix = suggest(topic, known) if known else "Name the topics' column in dataset.topic."
            raise UserError(f"The split names an unknown topic, '{topic}'.", fix)
    return lambda example: example.topic in split.topics
