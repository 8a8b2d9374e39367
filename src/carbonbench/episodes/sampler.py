"""Episode t as a pure function of the seed, the pool, the sampling settings and t."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.errors import UserError, listed
from carbonbench.core.hashing import digest
from carbonbench.data.items import Item
from carbonbench.episodes.chance import below, between, generator, shuffled
from carbonbench.episodes.holdout import HoldOuts, capped
from carbonbench.episodes.selection import Selection
from carbonbench.episodes.settings import CLASSLESS, Sampling
from carbonbench.episodes.strata import Place, Units, usable_strata
from carbonbench.episodes.targets import Targets

# Raise it when the same pool and settings would give other episodes.
VERSION = 1
_ATTEMPTS = 200

Wanted = dict[str, tuple[int, int]]  # shots and queries, by class


class Sampler:
    def __init__(
        self, pool: list[Item], sampling: Sampling, seed: int, family: str = "classification"
    ) -> None:
        self._sampling, self._family = sampling, family
        shape: list[object] = [sampling.ways, sampling.shots, sampling.queries]
        self.hold_outs = HoldOuts(pool, sampling.holdout, family) if sampling.natural else None
        if self.hold_outs:
            # Tasks that differ only in their cap on the shots share their queries.
            shape = [sampling.queries, sampling.holdout]
        # Unlabelled examples are drawn last, so tasks that differ only in them stay paired.
        options = sampling.model_dump(include={"variable", "stratify"}, exclude_defaults=True)
        self._stream = digest([seed, [*shape, *options.items()], [item.id for item in pool]])
        self.strata = {} if self.hold_outs else usable_strata(pool, sampling, family)
        sizes = Counter(item.unit for item in pool)
        self._shared_units = {unit for unit, size in sizes.items() if size > 1}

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
        if self._sampling.queries == "all":
            tagging = self._family == "tagging"
            chosen.query_all(item for item in stratum.items if tagging or item.label in wanted)
        if drift:
            apart = self.generator(index, "drift")
            later = self._select(stratum.reserved, wanted, chosen.side_of, apart, apart)
            chosen.mix_in(later, drift, apart)
        unit = lap if self._sampling.stratify else None
        return self._episode(index, place, wanted, chosen, unit, rng)

    def _episode(
        self,
        index: int,
        place: Place,
        wanted: Wanted,
        chosen: Selection,
        unit: int | None,
        rng: random.Random,
    ) -> Episode:
        classes = [] if self._family in CLASSLESS else list(wanted)
        targets = Targets(self._family, classes, self.generator(index, "actions"))
        return Episode(
            index=index,
            domain=place.domain or None,
            classes=classes,
            support=[targets.shown(item) for item in shuffled(chosen.support, rng)],
            queries=[targets.hidden(item) for item in shuffled(chosen.queries, rng)],
            unlabelled=[Labelled(i.id, i.input, None) for i in shuffled(chosen.unlabelled, rng)],
            language=place.language or None,
            round=unit,
            query_units=self._query_units(chosen.queries),
        )

    def generator(self, index: int, purpose: str) -> random.Random:
        """For a draw that must leave the episode's other draws as they are."""
        return generator(self._stream, index, purpose)

    def _hold_out(self, index: int, hold_outs: HoldOuts) -> Episode:
        sampling, family, rng = self._sampling, self._family, generator(self._stream, index)
        rest, queries = hold_outs.draw(rng)
        support = capped(rest, sampling.most_shots, family, self.generator(index, "support"))
        shown = {item.id for item in support}
        spare = [item for item in rest if item.id not in shown]
        unlabelled = capped(spare, sampling.unlabelled, family, self.generator(index, "unlabelled"))
        classes = [] if family in CLASSLESS else list(shuffled(hold_outs.classes, rng))
        targets = Targets(family, classes, self.generator(index, "actions"))
        return Episode(
            index=index,
            domain=_only({item.domain for item in hold_outs.items}),
            classes=classes,
            support=[targets.shown(item) for item in support],
            queries=[targets.hidden(item) for item in shuffled(queries, rng)],
            unlabelled=[Labelled(item.id, item.input, None) for item in unlabelled],
            language=_only({item.language for item in hold_outs.items}),
            query_units=self._query_units(queries),
        )

    def _query_units(self, queries: list[Item]) -> dict[str, int]:
        return {item.id: item.unit for item in queries if item.unit in self._shared_units}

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
        if self._family == "tagging":
            # The sentences of the rare types often bring enough of the common ones.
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


def _only(names: set[str]) -> str | None:
    return (min(names) or None) if len(names) == 1 else None
