"""The dev split, as `Method.prepare` sees it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Support
from carbonbench.data.items import Item
from carbonbench.episodes.chance import generator
from carbonbench.episodes.sampler import Sampler
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES

# Raise it when `prepare` would be given other examples, episodes or seeds.
VERSION = 1


def dev_items(pool: Iterable[Item]) -> list[Item]:
    """What `prepare` may see of a dev pool, with nothing in it that depends on the other pools."""
    units: dict[int, int] = {}
    return [
        item._replace(unit=units.setdefault(item.unit, len(units)))
        for item in pool
        if not item.reserved
    ]


def dev_seed(study_seed: int, *purpose: Any) -> int:
    return int(digest(["prepare", study_seed, *purpose]), 16) % 2**31


class Checkpoints:
    """Where a loop's state is kept. This one keeps none."""

    def last(self) -> tuple[int, Any] | None:
        """The steps that were done, and the state after them."""
        return None

    def offer(self, done: int, count: int, save: Callable[[], Any]) -> None:
        """Called between steps."""


class Dev:
    """Labelled examples, numbered in rows, and episodes that are drawn from them."""

    def __init__(
        self,
        items: list[Item],
        read: Callable[[Any], Any],
        family: str,
        seed: int,
        *,
        sampling: Sampling | None = None,
        episodes: int = 0,
        bounds: tuple[float, float] | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        """`read` turns an item's input into what a method sees. `seed` is the study's."""
        self.seed = dev_seed(seed)
        """For the training's own randomness."""
        self.episodes = episodes
        """How many episodes `dev_use` asked for."""
        self._items, self._read, self._range = items, read, bounds
        self._family = FAMILIES[family]
        self._sampler = sampling and Sampler(items, sampling, self.seed, family)
        self._rows = {item.id: row for row, item in enumerate(items)}
        self._checkpoints: Checkpoints | None = checkpoints or Checkpoints()

    def __len__(self) -> int:
        return len(self._items)

    def inputs(self, rows: Iterable[int]) -> list[Any]:
        """Images and clips are decoded at each call, so that a large split need not fit memory."""
        return [self._read(self._items[row].input) for row in rows]

    def examples(self, rows: Iterable[int] | None = None) -> Support:
        """All rows, or these. The classes are those of the whole split."""
        rows = list(range(len(self)) if rows is None else rows)
        classes, labels = self._labelled
        return Support(self.inputs(rows), [labels[r] for r in rows], [*classes], range=self._range)

    def episode(self, index: int) -> tuple[Support, Support]:
        """A support, and queries that are labelled in the same form."""
        support, queries = self.draw(index)
        return self._with_inputs(support), self._with_inputs(queries)

    def draw(self, index: int) -> tuple[Support, Support]:
        """As `episode`, with row numbers for inputs, so that work on an input can be done once."""
        self._check_declared(index)
        assert self._sampler, "whoever declares episodes gives their sampling"
        episode = self._sampler.draw(index)
        shown, asked, unlabelled = (
            [self._rows[example.id] for example in side]
            for side in (episode.support, episode.queries, episode.unlabelled)
        )
        support = replace(episode.as_seen()[0], inputs=shown, range=self._range)
        rng = self._sampler.generator(index, "queries")
        labels = self._family.labels((self._items[row] for row in asked), episode.classes, rng)
        return replace(support, unlabelled=unlabelled), replace(
            support, inputs=asked, labels=labels, unlabelled=[]
        )

    def steps(
        self, count: int, save: Callable[[], Any], restore: Callable[[Any], object]
    ) -> Iterator[int]:
        """`range(count)` for a loop that resumes after a kill.

        `save` returns all that the loop has changed, in an artefact's form, and `restore` takes
        that back. The global generators are seeded for each step, so they need no saving.
        """
        checkpoints, self._checkpoints = self._checkpoints, None
        if checkpoints is None:
            raise UserError("It called `dev.steps` twice.", "Make its stages steps of one loop.")
        first = 0
        if last := checkpoints.last():
            first = last[0]
            restore(last[1])
        for step in range(first, count):
            seed_global_generators(dev_seed(self.seed, step))
            yield step
            if step + 1 < count:
                checkpoints.offer(step + 1, count, save)

    @cached_property
    def _labelled(self) -> tuple[list[str], list[Any]]:
        family = self._family
        names = {name for item in self._items for name in family.classes_of(item)}
        classes = sorted(names) if family.has_classes else []
        return classes, family.labels(self._items, classes, generator(self.seed, "examples"))

    def _check_declared(self, index: int) -> None:
        if not 0 <= index < self.episodes:
            raise UserError(
                f"It asked for dev episode {index}, but declared {self.episodes} of them.",
                "Say how many it draws: `dev_use` returns DevUse(episodes=N).",
            )

    def _with_inputs(self, drawn: Support) -> Support:
        inputs, unlabelled = self.inputs(drawn.inputs), self.inputs(drawn.unlabelled)
        return replace(drawn, inputs=inputs, unlabelled=unlabelled)
