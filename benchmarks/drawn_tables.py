"""Tables such as users bring, drawn from Banking77, each with the rows that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from in_process import ENCODER, prepared

from carbonbench.core.cache import cache_folder
from carbonbench.core.hashing import digest
from carbonbench.data.loading import load
from carbonbench.data.settings import Dataset
from carbonbench.methods.simpleshot import SimpleShot

REPEATS = ("Re: {}", "Hi, {}", "{} Thanks!", "Hello. {} Thank you.")
THREAD = 4  # rows
Random = np.random.Generator


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[str]]  # `text`, `label` and any others
    new_texts: list[str]
    new_labels: list[str]


class Source:
    def __init__(self) -> None:
        rows = {e.input.strip(): e.label for e in sorted(load(Dataset(path="banking77")).examples)}
        self.texts, self.labels = np.array(list(rows), object), np.array(list(rows.values()))
        self.repeats = np.array(
            [REPEATS[at % len(REPEATS)].format(text) for at, text in enumerate(rows)], object
        )
        every = [*self.texts, *self.repeats]
        self._vectors = _embedded(every)
        self._places = {text: at for at, text in enumerate(every)}

    def vectors(self, texts: Any) -> np.ndarray:
        return self._vectors[[self._places[text] for text in texts]]

    def of_intents(self, count: int, rng: Random) -> np.ndarray:
        """All rows of some intents, in a random order."""
        intents = rng.choice(np.unique(self.labels), count, replace=False)
        return rng.permutation(np.flatnonzero(np.isin(self.labels, intents)))

    def table(self, rows: Any, new: Any, labels: Any = None, **more: list[str]) -> Table:
        labels = self.labels if labels is None else labels
        columns = {"text": self.texts[rows].tolist(), "label": labels[rows].tolist(), **more}
        return Table(columns, self.texts[new].tolist(), labels[new].tolist())

    @cached_property
    def threads(self) -> np.ndarray:
        """Each row's. A thread is a row and those of its intent that are nearest in meaning."""
        threads, rng = np.full(len(self.texts), -1), np.random.default_rng(0)
        for first in rng.permutation(len(threads)):
            if threads[first] < 0:
                free = np.flatnonzero((self.labels == self.labels[first]) & (threads < 0))
                nearness = self._vectors[free] @ self._vectors[first]
                threads[free[np.argsort(-nearness)[:THREAD]]] = first
        return threads


def _embedded(texts: list[str]) -> np.ndarray:
    path = cache_folder() / "benchmarks" / f"{digest([ENCODER, texts])}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, prepared(SimpleShot, ENCODER).backbone.embed(texts))
    return np.load(path)


source = cache(Source)
Drawing = Callable[[Random], Table]


def at_random(rows: int, intents: int) -> Drawing:
    def draw(rng: Random) -> Table:
        return source().table(*np.split(source().of_intents(intents, rng), [rows]))

    return draw


def evenly(each: int, intents: int) -> Drawing:
    """The new rows keep the source's shares, which are about even."""

    def draw(rng: Random) -> Table:
        rows = source().of_intents(intents, rng)
        labels = source().labels[rows]
        taken = np.concatenate([rows[labels == name][:each] for name in np.unique(labels)])
        return source().table(taken, np.setdiff1d(rows, taken))

    return draw


def repeated(rows: int, intents: int) -> Drawing:
    """Each row comes again, with a greeting or thanks, and no column says so."""

    def draw(rng: Random) -> Table:
        own, new = np.split(source().of_intents(intents, rng), [rows // 2])
        table = source().table(own, new)
        table.columns["text"] += source().repeats[own].tolist()
        table.columns["label"] *= 2
        return table

    return draw


def in_threads(rows: int, intents: int) -> Drawing:
    def draw(rng: Random) -> Table:
        every, threads = source().of_intents(intents, rng), source().threads
        taken = rng.choice(np.unique(threads[every]), rows // THREAD, replace=False)
        own, new = (every[np.isin(threads[every], taken, invert=rest)] for rest in (False, True))
        return source().table(own, new, thread_id=[f"t{number}" for number in threads[own]])

    return draw


def dominated(rows: int, intents: int) -> Drawing:
    """Three rows in four are of other intents, and labelled `other`."""

    def draw(rng: Random) -> Table:
        named = source().of_intents(intents, rng)
        rest = rng.permutation(np.setdiff1d(np.arange(len(source().labels)), named))
        labels = source().labels.copy()
        labels[rest] = "other"
        every = rng.permutation(np.concatenate([named, rest[: 3 * len(named)]]))
        return source().table(every[:rows], every[rows:], labels)

    return draw
