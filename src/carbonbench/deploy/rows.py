"""All of a task's rows as one support, and hold-outs from it."""

import copy
import math
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from carbonbench.core import media
from carbonbench.core.episode import class_key
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Media
from carbonbench.core.types import Support
from carbonbench.data.items import Item, content_key, distinct_items
from carbonbench.deploy.manifest import InputForm
from carbonbench.deploy.packing import is_media
from carbonbench.episodes.holdout import capped, units_by_class
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.common.held_out import FOLDS, part_of
from carbonbench.study.plan import PlannedTask
from carbonbench.study.task_data import TaskData

# A shorter text may stand in a prompt's own words by chance.
TELLING_LENGTH = 20


class TaskRows:
    """Each distinct row once, unshifted, whatever its split or domain, shuffled by the seed."""

    def __init__(
        self, task: PlannedTask, seed: int, shots: int | None, grouped: bool = False
    ) -> None:
        """If `grouped`, its support says which rows are related."""
        self._grouped = grouped
        pool = task.pool
        assert pool.dataset
        try:
            self._data = data = TaskData.load(pool.dataset, pool.source, pool.family, pool.regime)
        except UserError as error:
            cause = f"An export reads the study's data again. {error.cause}"
            fix = f"{error.fix} For a copy of the results, run `export` where the data is."
            raise UserError(cause, fix, error.place) from None
        self.content, self.family = data.content(), pool.family
        every = distinct_items(data.target.examples, False, lambda _: False)
        self.available, self.classes = len(every), data.target.classes()
        self.items = capped(every, shots, pool.family, random.Random(seed))
        described = task.draws["test"].shift.labels == "described"
        descriptions = data.target.descriptions if described else {}
        self._shown = [descriptions.get(name, name) for name in self.classes]

    @property
    def form(self) -> InputForm:
        data = self._data.target
        width = len(self.items[0].input) if data.modality == "features" else None
        return InputForm(modality=data.modality, columns=data.columns.get("input", []), width=width)

    @cached_property
    def support(self) -> Support:
        return Support(
            inputs=[self._as_seen(item.input) for item in self.items],
            labels=FAMILIES[self.family].truths(self.items, self.classes),
            classes=self._shown,
            descriptions=dict(self._data.target.descriptions),
            unlabelled=[self._as_seen(item.input) for item in self._data.unlabelled],
            domain=_shared(item.domain for item in self.items),
            language=_shared(item.language for item in self.items),
            class_keys=list(map(class_key, self.classes)),
            groups=[item.unit for item in self.items] if self._grouped else [],
        )

    def part(self, rows: Sequence[int]) -> Support:
        return part_of(self.support, rows)

    @cached_property
    def strata(self) -> list[int]:
        """Each row's class, or the rarest of its classes."""
        return FAMILIES[self.family].groups(self.support)

    def without_classes(self, names: Collection[str]) -> "TaskRows":
        rows = copy.copy(self)
        for cached in ("support", "strata"):
            vars(rows).pop(cached, None)
        rows.items = [item for item in self.items if item.label not in names]
        kept = [at for at, name in enumerate(self.classes) if name not in names]
        rows.classes, rows._shown = (
            [own[at] for at in kept] for own in (self.classes, self._shown)
        )
        return rows

    def sample(self, count: int) -> list[int]:
        """About that many rows, of every class, at the classes' shares."""
        largest = max(Counter(self.strata).values())
        most = math.ceil(largest * count / len(self.items))
        taken = {item.id for item in capped(self.items, most, self.family, random.Random(0))}
        return [at for at, item in enumerate(self.items) if item.id in taken]

    def without(self, rows: Collection[int]) -> list[int]:
        return sorted({*range(len(self.items))} - {*rows})

    @property
    def lone_share(self) -> float:
        """Of the rows whose class has one unit, and so is never held out."""
        return 1 - sum(map(len, self.units([]))) / len(self.items)

    def folds(self, seen: Iterable[Item], count: int = FOLDS) -> Iterator[list[list[int]]]:
        """Each has an equal share of every class's `units`."""
        dealt = self.units(seen)
        # In the rows' own order, so that any first few are a fair sample.
        return filter(None, (sorted(dealt[start::count]) for start in range(count)))

    def units(self, seen: Iterable[Item]) -> list[list[int]]:
        """The rows of each that can be held out, class by class.

        A class's only unit cannot, nor one that a prompt, a training or a memory has `seen`.
        """
        known = {content_key(item.input) for item in seen}
        groups = (item.unit for item in self.items)
        return [
            unit
            for unit in units_by_class(self.strata, groups, FAMILIES[self.family].label_sets)
            if not (known and any(content_key(self.items[at].input) in known for at in unit))
        ]

    def is_example(self, value: Any) -> bool:
        """Whether a piece of a method's state is, or quotes, one of the user's inputs."""
        if isinstance(value, str) and value not in self._inputs and "\n" in value:
            texts = (text for text in self._inputs if isinstance(text, str))
            return any(text in value for text in texts if len(text) >= TELLING_LENGTH)
        is_row = type(value) is tuple and all(type(number) is float for number in value)
        return value in self._inputs if is_row or isinstance(value, str) else is_media(value)

    @cached_property
    def _inputs(self) -> set[Any]:
        given = [example.input for data in self._data.both for example in data.examples]
        given += self._data.target.unlabelled_inputs
        found = {each.text if isinstance(each, Media) else each for each in given}
        return found - {"", *self.classes, *self._shown}

    def _as_seen(self, given: Any) -> Any:
        return media.as_seen(given, self._data.read(given)) if isinstance(given, Media) else given


def _shared(names: Iterable[str]) -> str | None:
    name, *others = set(names)
    return None if others else name or None
