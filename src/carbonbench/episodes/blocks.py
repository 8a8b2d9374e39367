"""The continual track's episodes. A block is a pure function of the seed, pool and settings.

Its episodes are drawn as ordinary ones, but for two things: a class keeps its index, and an
example stays on the side where it first appeared, with all that shares its content or group.
"""

import math
import random
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from carbonbench.core.hashing import digest
from carbonbench.data.items import Item
from carbonbench.episodes.block_settings import Continual
from carbonbench.episodes.chance import generator
from carbonbench.episodes.episode import WARM_UP, Episode
from carbonbench.episodes.sampler import Sampler, Wanted
from carbonbench.episodes.schedules import Scheduler
from carbonbench.episodes.selection import Selection
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.shift_settings import Shift
from carbonbench.episodes.shifts import Shifter
from carbonbench.episodes.strata import Place, Stratum

# Raise it when the same pool and settings would give other blocks.
VERSION = 1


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
        self._drawing: int | None = None  # the block that `_sides` and `_position` are of
        self._sides: dict[int, int] = {}
        self._position = 0

    def place(self, index: int) -> tuple[int, int]:
        """An episode's block and its position in it. The warm-up begins a block of its own."""
        return (WARM_UP, 0) if index == WARM_UP else divmod(index, self.continual.block)

    def generator(self, index: int, purpose: str) -> random.Random:
        block, position = self.place(index)
        # A class is renamed once a block, or it would lose its identity.
        return generator(self._stream, block, 0 if purpose == "labels" else position, purpose)

    def schedule(self, block: int) -> tuple[list[Place], Wanted]:
        """The stratum of each stage, and all the block's classes in the order of their indices."""
        rng = generator(self._stream, block)
        places, shared = self._scheduler.draw(rng)
        return places, self._classes(shared, rng)

    def draw(self, index: int, drift: float = 0.0) -> Episode:
        """It names all the block's classes. Drawing a block's episodes in turn is fastest."""
        block, position = self.place(index)
        if block != self._drawing or position < self._position:
            self._drawing, self._sides, self._position = block, {}, 0
        for earlier in range(index - position + self._position, index):
            self.draw(earlier)  # for the sides, which do not depend on `drift`

        places, wanted = self.schedule(block)
        rng, progress = self.generator(index, "examples"), self.continual.progress(position)
        known = dict(list(wanted.items())[: self.known_classes(position, len(wanted))])
        place, coming = places[math.floor(progress)], places[math.ceil(progress)]
        chosen = self._choose(self.strata[place], known, drift, rng)
        if coming != place:
            chosen.mix_in(self._choose(self.strata[coming], known, drift, rng), progress % 1, rng)
            place = Place(*(a if a == b else "" for a, b in zip(place, coming, strict=True)))
        if self.continual.drift == "classes":
            taught = list(known)[-(len(wanted) // self.continual.stages) :]
            chosen.support = [item for item in chosen.support if item.label in taught]
        self._position = position + 1
        episode = self._episode(index, place, wanted, chosen, block, rng)
        return episode if index == WARM_UP else replace(episode, layout={"position": position})

    def known_classes(self, position: int, total: int) -> int:
        """How many of the block's classes have appeared by this position."""
        if self.continual.drift != "classes":
            return total
        ways = total // self.continual.stages
        return ways + round(self.continual.progress(position) * ways)

    def _choose(
        self, stratum: Stratum, wanted: Wanted, drift: float, rng: random.Random
    ) -> Selection:
        chosen = self._select(stratum.classes, wanted, self._sides, rng, rng)
        self._sides = chosen.side_of
        if stratum.reserved:
            # Drawn even for a share of 0, so that severities stay paired through the block.
            other = self._select(stratum.reserved, wanted, self._sides, rng, rng)
            self._sides = other.side_of
            chosen.mix_in(other, drift, rng)
        return chosen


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
