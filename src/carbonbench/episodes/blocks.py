"""The continual track's episodes. A block is a pure function of the seed, pool and settings.

Its episodes are drawn as ordinary ones, but for two things: a class keeps its index, and an
example stays on the side where it first appeared, with all that shares its content or group.
"""

import copy
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

from carbonbench.core.block_settings import COLUMNS, Continual
from carbonbench.core.episode import WARM_UP, Episode
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.hashing import digest
from carbonbench.data.items import Item
from carbonbench.episodes.chance import below, generator, shuffled
from carbonbench.episodes.sampler import Sampler, Selection, Wanted
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.shift_settings import Shift
from carbonbench.episodes.shifts import Shifter
from carbonbench.episodes.strata import Place, Stratum

# Raise it when the same pool and settings would give other blocks.
VERSION = 1
_ATTEMPTS, _SCHEDULE_ATTEMPTS = 20, 1000


class _Drawn(NamedTuple):
    """One position of a block."""

    place: Place
    wanted: Wanted  # all the block's classes, in the order of their indices
    chosen: Selection
    later: Selection | None  # their stand-ins, where examples are reserved for a shift


class BlockSampler(Sampler):
    def __init__(
        self, pool: list[Item], sampling: Sampling, seed: int, family: str, continual: Continual
    ) -> None:
        super().__init__(pool, sampling, seed, family)
        # The schedule is left out, so tasks that differ only in a shift's course stay paired.
        self._stream, self.continual = digest([self._stream, "blocks"]), continual
        ways = sampling.least_classes(family)
        if continual.drift == "classes":
            ways *= continual.stages
            self._sampling = sampling.model_copy(update={"ways": ways})
        self._scheduler = Scheduler(self.strata, continual, ways)
        self._block = lru_cache(1)(self._draw_block)

    def place(self, index: int) -> tuple[int, int]:
        """An episode's block and its position in it. The warm-up begins a block of its own."""
        return (WARM_UP, 0) if index == WARM_UP else divmod(index, self.continual.block)

    def generator(self, index: int, purpose: str) -> random.Random:
        block, position = self.place(index)
        # A class is renamed once a block, or it would lose its identity.
        return generator(self._stream, block, 0 if purpose == "labels" else position, purpose)

    def draw(self, index: int, drift: float = 0.0) -> Episode:
        """It names all the block's classes, also those that are yet to come."""
        block, position = self.place(index)
        place, wanted, chosen, later = self._block(block)[position]
        chosen = copy.copy(chosen)
        if later:
            chosen.mix_in(later, drift, self.generator(index, "drift"))
        if self.continual.drift == "classes":
            known = list(wanted)[: self.known_classes(position, len(wanted))]
            taught = known[-(len(wanted) // self.continual.stages) :]
            chosen.support = [item for item in chosen.support if item.label in taught]
        sides = chosen.in_random_order(self.generator(index, "order"))
        episode = self._episode(index, place, list(wanted), *sides, block)
        return episode if index == WARM_UP else replace(episode, layout={"position": position})

    def known_classes(self, position: int, total: int) -> int:
        """How many of the block's classes have appeared by this position."""
        if self.continual.drift != "classes":
            return total
        ways = total // self.continual.stages
        return ways + round(self.continual.progress(position) * ways)

    def _draw_block(self, block: int) -> list[_Drawn]:
        """Early episodes may leave a later stage's small class too few examples on one side."""
        for attempt in range(_ATTEMPTS):
            rng = generator(self._stream, block, attempt)
            places, shared = self._scheduler.draw(rng)
            try:
                return list(self._positions(places, self._classes(shared, rng), rng))
            except UserError as error:
                last = error
        raise last

    def _positions(
        self, places: list[Place], wanted: Wanted, rng: random.Random
    ) -> Iterator[_Drawn]:
        sides: dict[int, int] = {}  # by unit, for the whole block

        def select(place: Place, subset: str, known: Wanted) -> Selection:
            chosen = self._select(getattr(self.strata[place], subset), known, sides, rng, rng)
            sides.update(chosen.side_of)
            chosen.side_of.clear()  # or a long block would hold a copy for each position
            return chosen

        for position in range(self.continual.block):
            progress = self.continual.progress(position)
            known = dict(islice(wanted.items(), self.known_classes(position, len(wanted))))
            place, coming = places[math.floor(progress)], places[math.ceil(progress)]
            # Stand-ins are drawn whatever the shift's share, so that severities stay paired.
            subsets = ["classes", *["reserved"] * bool(self.strata[place].reserved)]
            selections = [select(place, subset, known) for subset in subsets]
            if coming != place:
                for subset, chosen in zip(subsets, selections, strict=True):
                    chosen.mix_in(select(coming, subset, known), progress % 1, rng)
                place = Place(*(a if a == b else "" for a, b in zip(place, coming, strict=True)))
            yield _Drawn(place, wanted, selections[0], selections[1] if selections[1:] else None)


class BlockShifter:
    """As `Shifter`, at each position's severity, and without the classes that are yet to come."""

    def __init__(self, shift: Shift, make: Callable[[Shift], Shifter]) -> None:
        self._shift, self._shifter_for = shift, cache(make)

    def episode(self, sampler: BlockSampler, index: int) -> Episode:
        _, position = sampler.place(index)
        shift = self._shift.scaled(sampler.continual.severity_share(position))
        episode = self._shifter_for(shift).episode(sampler, index)
        known, true = sampler.known_classes(position, len(episode.classes)), episode.true_classes
        return replace(episode, classes=episode.classes[:known], true_classes=true and true[:known])


class Scheduler:
    """Draws what a block passes through: stages with at least `ways` classes in common."""

    def __init__(self, strata: Mapping[Place, Stratum], continual: Continual, ways: int) -> None:
        self._strata, self._continual, self._ways = strata, continual, ways
        self._sequences = self._find_sequences() if continual.drift in COLUMNS else []

    def draw(self, rng: random.Random) -> tuple[list[Place], list[str]]:
        """The stratum of each stage, and the classes that all of them have."""
        most = 0
        for _ in range(_SCHEDULE_ATTEMPTS):
            places = self._places(rng)
            shared = set.intersection(*(set(self._strata[place].classes) for place in places))
            if len(shared) >= self._ways:
                return places, sorted(shared)
            most = max(most, len(shared))
        raise self._too_few_classes(most)

    def _places(self, rng: random.Random) -> list[Place]:
        stages = self._continual.stage_count
        if not self._sequences:
            return [list(self._strata)[below(len(self._strata), rng)]] * stages
        sequence = self._sequences[below(len(self._sequences), rng)]
        names = self._continual.order or islice(shuffled(list(sequence), rng), stages)
        return [sequence[name] for name in names]

    def _find_sequences(self) -> list[dict[str, Place]]:
        """The strata that differ in the drifting column alone, by their value in it."""
        column, order = self._continual.drift, self._continual.order
        sequences: dict[str, dict[str, Place]] = defaultdict(dict)
        for place in self._strata:
            if value := getattr(place, column):
                other = place.language if column == "domain" else place.domain
                sequences["" if other == value else other][value] = place
        known = {value for sequence in sequences.values() for value in sequence}
        if not known:
            raise UserError(
                f"The drift is of {column}, but the data has none.",
                f"Name its column in dataset.{column}, or choose another `drift`.",
            )
        for name in (name for name in order if name not in known):
            raise UserError(f"This split has no usable {column} '{name}'.", suggest(name, known))
        need = len(set(order)) or self._continual.stages
        usable = [c for c in sequences.values() if len(c) >= need and c.keys() >= set(order)]
        if not usable:
            (fixed,) = set(COLUMNS) - {column}
            raise UserError(
                f"A block needs {need} {column}s"
                + f" within one {fixed}" * (len(sequences) > 1)
                + f", and this split has {listed(sorted(known))}.",
                "Use fewer `stages`, or another `order`.",
            )
        return usable

    def _too_few_classes(self, most: int) -> UserError:
        continual = self._continual
        if continual.drift == "classes":
            return UserError(
                f"{continual.stages} stages of new classes need {self._ways} classes, but there "
                f"are {most}.",
                "Lower `ways` or `stages`.",
            )
        return UserError(
            f"A block keeps its {self._ways} classes as the {continual.drift} changes, but its "
            f"{continual.stage_count} stages were found to share at most {most}.",
            f"Lower `ways`, or use fewer stages. Where each {continual.drift} has classes of its "
            "own, use `drift: classes`, with `domain: none` on the data set.",
        )
