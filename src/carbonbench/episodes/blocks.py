"""The continual track's episodes. A block is a pure function of the seed, pool and settings.

Its episodes are drawn as ordinary ones, but for two things: a class keeps its index, and an
example stays on the side where it first appeared, with all that shares its content or group.
"""

import copy
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

from carbonbench.core.episode import WARM_UP, Episode
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.data.items import Item
from carbonbench.episodes.block_settings import Continual
from carbonbench.episodes.chance import generator
from carbonbench.episodes.sampler import Sampler, Wanted
from carbonbench.episodes.schedules import Scheduler
from carbonbench.episodes.selection import Selection
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.shift_settings import Shift
from carbonbench.episodes.shifts import Shifter
from carbonbench.episodes.strata import Place

# Raise it when the same pool and settings would give other blocks.
VERSION = 1
_ATTEMPTS = 20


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
        episode = self._episode(index, place, wanted, chosen, block, self.generator(index, "order"))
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

        def select(place: Place, stock: str, known: Wanted) -> Selection:
            chosen = self._select(getattr(self.strata[place], stock), known, sides, rng, rng)
            sides.update(chosen.side_of)
            chosen.side_of.clear()  # or a long block would hold a copy for each position
            return chosen

        for position in range(self.continual.block):
            progress = self.continual.progress(position)
            known = dict(islice(wanted.items(), self.known_classes(position, len(wanted))))
            place, coming = places[math.floor(progress)], places[math.ceil(progress)]
            # Stand-ins are drawn whatever the shift's share, so that severities stay paired.
            stocks = ["classes", *["reserved"] * bool(self.strata[place].reserved)]
            selections = [select(place, stock, known) for stock in stocks]
            if coming != place:
                for stock, chosen in zip(stocks, selections, strict=True):
                    chosen.mix_in(select(coming, stock, known), progress % 1, rng)
                place = Place(*(a if a == b else "" for a, b in zip(place, coming, strict=True)))
            yield _Drawn(place, wanted, selections[0], selections[1] if selections[1:] else None)


class BlockShifter:
    """As `Shifter`, at each position's severity, and without the classes that are yet to come."""

    def __init__(self, shift: Shift, make: Callable[[Shift], Shifter]) -> None:
        self._shift, self._shifter_for = shift, cache(make)

    def episode(self, sampler: BlockSampler, index: int) -> Episode:
        _, position = sampler.place(index)
        shifter = self._shifter_for(sampler.continual.shift_at(position, self._shift))
        episode = shifter.episode(sampler, index)
        known, true = sampler.known_classes(position, len(episode.classes)), episode.true_classes
        return replace(episode, classes=episode.classes[:known], true_classes=true and true[:known])
