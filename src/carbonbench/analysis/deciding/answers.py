"""One task's queries, and what each config made of them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from carbonbench.analysis.reading.panels import Key
from carbonbench.core.episode import Episode
from carbonbench.core.types import Predictions, Support
from carbonbench.families.query_values import query_values
from carbonbench.families.registry import FAMILIES
from carbonbench.results.manifest import TaskInfo
from carbonbench.stats.claims import pooled_f1

NO_CLASS = -1
# The odds of a right answer are taken to grow at most as this power of the rows learned from.
LEARNING = 0.5


def rows_to_fit(info: TaskInfo) -> int:
    return info.distinct_rows or info.dataset.get("rows", 0)


class Trial(NamedTuple):
    """An episode, as evidence."""

    unit: str  # the episode itself, or its round or block
    rows: list[str]  # each query's
    clusters: list[str]  # its row's group, or else that row
    truth: list[Any]
    support: Support  # without its examples
    classes: list[str]  # by their true names
    shown: list[Any]  # the labels of a hold-out's support

    @classmethod
    def of(cls, episode: Episode, unit: str, data: str, shown: list[Any]) -> "Trial":
        """Tasks on the same `data` can share their rows, and then share their clusters."""
        rows = [query.id for query in episode.queries]
        grouped = {row: f"{data} {number}" for row, number in episode.query_units.items()}
        clusters = [grouped.get(row, row) for row in rows]
        support = Support([], [], episode.classes, language=episode.language, range=episode.range)
        classes = episode.true_classes or episode.classes
        return cls(unit, rows, clusters, episode.truth, support, classes, shown)

    @classmethod
    def without_rows(cls, unit: str) -> "Trial":
        """The whole episode stands for one."""
        return cls(unit, [], [unit], [], Support([], [], []), [], [])


class Answers:
    def __init__(
        self, info: TaskInfo, trials: Sequence[Trial], weights: np.ndarray | None = None
    ) -> None:
        """The queries' `weights` sum to 1. By default each trial counts alike."""
        self.info, self.trials = info, trials
        # Hold-outs ask the same classes each time, as a deployment does.
        pools = info.hold_outs and info.family == "classification"
        self.classes = sorted({name for own in trials for name in own.classes}) if pools else []
        self._numbers = {name: at for at, name in enumerate(self.classes)}
        self._pools_f1 = bool(self.classes) and info.utility == "macro_f1"
        self.rows = [row for trial in trials for row in trial.rows]
        self.clusters = [cluster for trial in trials for cluster in trial.clusters]
        sizes = np.array([len(trial.clusters) for trial in trials])
        self._queries = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
        self.weights = np.repeat(1 / sizes / len(sizes), sizes) if weights is None else weights
        # For each run of a config on an episode: its queries' places, values and given classes.
        self._places: dict[Key, list[np.ndarray]] = defaultdict(list)
        self._values: dict[Key, list[np.ndarray]] = defaultdict(list)
        self._given: dict[Key, list[np.ndarray]] = defaultdict(list)

    def add(self, key: Key, at: int, outcome: Predictions | float) -> None:
        """Of one run on the trial `at`. A bare utility is that of a failure, or has no rows."""
        trial, size = self.trials[at], len(self._queries[at])
        if isinstance(outcome, Predictions):
            family, labels = FAMILIES[str(self.info.family)], outcome.labels
            values = query_values(family, self.info.utility, trial.support, trial.truth, outcome)
        else:
            values, labels = [outcome] * size, [None] * size
        self._places[key].append(self._queries[at])
        self._values[key].append(np.array(values))
        if self.classes:
            self._given[key].append(self._numbered(trial, labels))

    @property
    def keys(self) -> list[Key]:
        """The configs that ran on every trial."""
        runs = self._places.items()
        return [key for key, own in runs if len({at[0] for at in own}) == len(self.trials)]

    def values(self, key: Key) -> np.ndarray:
        """One a query. Their weighted mean is the config's utility."""
        if not self._pools_f1:
            return self._over_repeats(key, np.concatenate(self._values[key]))
        places, given = np.concatenate(self._places[key]), np.concatenate(self._given[key])
        weights = (self.weights / np.bincount(places))[places]
        return self._over_repeats(key, pooled_f1(self.truth[places], given, weights))

    def hits(self, key: Key) -> np.ndarray:
        """For each query, whether it was given its class."""
        places, given = np.concatenate(self._places[key]), np.concatenate(self._given[key])
        return self._over_repeats(key, self.truth[places] == given)

    @cached_property
    def truth(self) -> np.ndarray:
        """Each query's place in `classes`."""
        return np.concatenate([self._numbered(trial, trial.truth) for trial in self.trials])

    @property
    def untested(self) -> float:
        """The share of the utility that falls to classes that could not be held out."""
        if self._pools_f1 and self.info.untested:
            return 1 - len(np.unique(self.truth)) / len(self.classes)
        return self.info.untested

    @property
    def gain(self) -> float:
        """By what factor the odds of a right answer may be higher for a fit on all rows."""
        if not (self.info.hold_outs and self.rows):
            return 1.0
        gain = (rows_to_fit(self.info) / fmean(len(own.shown) for own in self.trials)) ** LEARNING
        if not self.classes:
            return gain
        # A small class is asked just when it is short of a row, which the others are not.
        labels = (self._numbered(trial, trial.shown) for trial in self.trials)
        sizes = np.array([np.bincount(own, minlength=len(self.classes)) for own in labels]).clip(1)
        when_asked = np.concatenate(
            [own[self.truth[at]] for own, at in zip(sizes, self._queries, strict=True)]
        )
        return gain * float(self.weights @ (sizes.mean(axis=0)[self.truth] / when_asked))

    def _numbered(self, trial: Trial, labels: Sequence[int | None]) -> np.ndarray:
        names = (None if label is None else trial.classes[label] for label in labels)
        return np.array([NO_CLASS if name is None else self._numbers[name] for name in names])

    def _over_repeats(self, key: Key, values: np.ndarray) -> np.ndarray:
        places = np.concatenate(self._places[key])
        return np.bincount(places, values) / np.bincount(places)
