"""Each config's result on each query row, and what may be claimed from that."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.panels import Key, Panel
from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError, suggest
from carbonbench.core.types import Predictions, Support
from carbonbench.families.query_values import query_values
from carbonbench.families.registry import FAMILIES
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import EXAMPLES, LOG, PREDICTIONS
from carbonbench.results.manifest import TaskInfo
from carbonbench.stats.claims import Claim, claim_of, pooled_f1, without_luck
from carbonbench.stats.new_rows import Design, Estimate

Place = tuple[str, str]  # task, episode
NO_CLASS = -1
# The odds of a right answer are taken to grow at most as this power of the rows learned from.
LEARNING = 0.5


def rows_to_fit(info: TaskInfo) -> int:
    return info.distinct_rows or info.dataset.rows


def classifies(info: TaskInfo) -> bool:
    """Another tool's log names no family."""
    return bool(info.family and FAMILIES[info.family].labels_are_classes)


class AskedEpisode(NamedTuple):
    """An episode, as evidence."""

    unit: str  # the episode itself, or its round or block
    rows: list[str]  # each query's
    clusters: list[str]  # its row's group, or else that row
    truth: list[Any]
    support: Support  # without its examples
    classes: list[str]  # by their true names
    shown: list[Any]  # the labels of a hold-out's support

    @classmethod
    def of(cls, episode: Episode, unit: str, data: str, shown: list[Any]) -> "AskedEpisode":
        """Tasks on the same `data` can share their rows, and then share their clusters."""
        rows = [query.id for query in episode.queries]
        grouped = {row: f"{data} {number}" for row, number in episode.query_units.items()}
        clusters = [grouped.get(row, row) for row in rows]
        support = Support([], [], episode.classes, language=episode.language, range=episode.range)
        classes = episode.true_classes or episode.classes
        return cls(unit, rows, clusters, episode.truth, support, classes, shown)

    @classmethod
    def without_rows(cls, unit: str) -> "AskedEpisode":
        """The whole episode stands for one."""
        return cls(unit, [], [unit], [], Support([], [], []), [], [])


class _Run(NamedTuple):
    """Of a config. Each array has an entry a query."""

    places: np.ndarray  # among all the task's queries
    values: np.ndarray
    given: np.ndarray  # the classes, where the task pools them


class TaskAnswers:
    """One task's queries, and what each config made of them."""

    def __init__(
        self, info: TaskInfo, trials: Sequence[AskedEpisode], weights: np.ndarray | None = None
    ) -> None:
        """The queries' `weights` sum to 1. By default each trial counts alike."""
        self.info, self.trials = info, trials
        # Hold-outs ask the same classes each time, as a deployment does.
        pools = info.hold_outs and classifies(info)
        self.classes = sorted({name for own in trials for name in own.classes}) if pools else []
        self._numbers = {name: at for at, name in enumerate(self.classes)}
        self._pools_f1 = bool(self.classes) and info.utility == "macro_f1"
        self.rows = [row for trial in trials for row in trial.rows]
        self.clusters = [cluster for trial in trials for cluster in trial.clusters]
        sizes = np.array([len(trial.clusters) for trial in trials])
        self._queries = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
        self.weights = np.repeat(1 / sizes / len(sizes), sizes) if weights is None else weights
        self._runs: dict[Key, list[_Run]] = defaultdict(list)

    def add(self, key: Key, at: int, outcome: Predictions | float) -> None:
        """Of one run on the trial `at`. A bare utility is that of a failure, or has no rows."""
        trial, size = self.trials[at], len(self._queries[at])
        if isinstance(outcome, Predictions):
            family, labels = FAMILIES[str(self.info.family)], outcome.labels
            values = query_values(family, self.info.utility, trial.support, trial.truth, outcome)
        else:
            values, labels = [outcome] * size, [None] * size
        given = self._numbered(trial, labels if self.classes else [])
        self._runs[key].append(_Run(self._queries[at], np.array(values), given))

    @property
    def keys(self) -> list[Key]:
        """The configs that ran on every trial."""
        trials = {key: {run.places[0] for run in runs} for key, runs in self._runs.items()}
        return [key for key, own in trials.items() if len(own) == len(self.trials)]

    def values(self, key: Key) -> np.ndarray:
        """One a query. Their weighted mean is the config's utility."""
        places, values, given = self._all_runs(key)
        repeats = np.bincount(places)
        if self._pools_f1:
            values = pooled_f1(self.truth[places], given, (self.weights / repeats)[places])
        return np.bincount(places, values) / repeats

    def hits(self, key: Key) -> np.ndarray:
        """For each query, whether it was given its class."""
        places, _, given = self._all_runs(key)
        return np.bincount(places, self.truth[places] == given) / np.bincount(places)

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

    def _numbered(self, trial: AskedEpisode, labels: Sequence[int | None]) -> np.ndarray:
        names = (None if label is None else trial.classes[label] for label in labels)
        return np.array([NO_CLASS if name is None else self._numbers[name] for name in names])

    def _all_runs(self, key: Key) -> _Run:
        return _Run(*map(np.concatenate, zip(*self._runs[key], strict=True)))


class RowEvidence:
    """On the weighted mixture of some tasks, for the configs that ran on all."""

    def __init__(self, tasks: Sequence[TaskAnswers]) -> None:
        self.tasks, trials = tasks, [trial for task in tasks for trial in task.trials]
        weights = np.array([task.info.weight for task in tasks])
        self._shares = weights / weights.sum()
        self._untested = float(self._shares @ [task.untested for task in tasks])
        clusters = [cluster for task in tasks for cluster in task.clusters]
        units = [trial.unit for trial in trials for _ in trial.clusters]
        places = np.repeat(np.arange(len(tasks)), [len(task.weights) for task in tasks])
        self.design = Design(
            np.unique(clusters, return_inverse=True)[1],
            np.unique(units, return_inverse=True)[1],
            places,
            self._shares[places] * np.concatenate([task.weights for task in tasks]),
        )
        keys = sorted(set.intersection(*(set(task.keys) for task in tasks)))
        self.values = {key: np.concatenate([task.values(key) for task in tasks]) for key in keys}
        self.deploys = all(task.info.hold_outs and task.rows for task in tasks)
        self.rows = len({row for task in tasks for row in task.rows}) or None  # distinct ones
        self.classes = max(len(trial.classes) for trial in trials) or None  # the most in an episode

    def gap(self, a: Key, b: Key) -> Estimate:
        """Paired. Both are wrong on the untested share."""
        return self.design.gap(*(self.values[key] * (1 - self._untested) for key in (a, b)))

    def claims(self, rivals: Collection[Key], error_rate: float) -> dict[Key, Claim]:
        """The one estimate and interval of each config, whichever of the `rivals` is picked."""
        design, fair = self.design, {}
        if len(rivals) > 1:
            means = without_luck(design, np.array([self.values[key] for key in rivals]))
            fair = dict(zip(rivals, means.tolist(), strict=True))
        gain = float(self._shares @ [task.gain for task in self.tasks])
        found, classes = {}, max(len(task.classes) for task in self.tasks)
        for key, values in self.values.items():
            tested = design.of_one_fit(values, classes) if self.deploys else design.utility(values)
            luck = round(tested.value - fair.get(key, tested.value), 12)
            found[key] = claim_of(
                tested, error_rate, luck, self._untested, gain if key in rivals else 1.0
            )
        return found


def recorded_answers(
    results: ResultsFolder, log: Log, panels: Sequence[Panel], metric: str | None
) -> list[TaskAnswers]:
    """One a panel. `log` is indexed by its rows in the file."""
    frames = {panel.task: _scored_rows(log, panel) for panel in panels}
    units = {
        (task, episode): unit
        for task, frame in frames.items()
        for episode, unit in zip(frame["episode"], frame["unit"], strict=True)
    }
    recorded, found = _recorded_trials(results, units), []
    waiting: dict[int, list[tuple[TaskAnswers, Key, int]]] = defaultdict(list)
    for panel in panels:
        info = results.manifest.task(panel.task)
        utility = _utility(metric, info, bool(recorded), results)
        info = info.model_copy(update={"utility": utility, "weight": panel.weight})
        places = [place for place in units if place[0] == panel.task]
        trials = [
            recorded[own] if recorded else AskedEpisode.without_rows(units[own]) for own in places
        ]
        found.append(answers := TaskAnswers(info, trials))
        numbers = {episode: at for at, (_, episode) in enumerate(places)}
        for line, episode, method, config, status, score, _ in frames[panel.task].itertuples():
            key, at = (method, config), numbers[episode]
            if recorded and status == "ok":
                waiting[line].append((answers, key, at))
            else:
                answers.add(key, at, min(max(score, 0.0), 1.0) if status == "ok" else 0.0)
    # The predictions are line for line with the log. A gate's rows are its chosen actions'.
    for line, prediction in enumerate(results.predictions() if waiting else (), 1):
        for answers, key, at in waiting.get(line, ()):
            answers.add(key, at, prediction.outputs)
    return found


def _utility(metric: str | None, info: TaskInfo, has_rows: bool, results: ResultsFolder) -> str:
    if metric in (None, info.utility):
        return info.utility
    if not has_rows:
        cause = f"These results hold no predictions on rows, from which to compute '{metric}'."
        raise UserError(cause, "Leave out --metric.", results.path)
    if metric not in (known := FAMILIES[str(info.family)].utilities):
        raise UserError(f"There is no metric '{metric}' in {info.family}.", suggest(metric, known))
    return metric


def _scored_rows(log: Log, panel: Panel) -> pd.DataFrame:
    """With each episode's statistical `unit`, and without those that a failure excluded."""
    frame = log.frame[(log.frame["task"] == panel.task) & (log.frame["split"] == "test")]
    names = ["episode", "method", "config", "status", "utility"]
    frame = frame[names].assign(unit=frame["round" if panel.by_episode else "episode"].astype(str))
    return frame[frame["unit"].isin(panel.episodes)]


def _recorded_trials(results: ResultsFolder, units: dict[Place, str]) -> dict[Place, AskedEpisode]:
    """None for another tool's log, nor for a simulator, whose every episode has new rows."""
    tasks, files = results.manifest.tasks, (LOG, EXAMPLES, PREDICTIONS)
    if not results.lists(*files) or any(tasks[task].simulation for task, _ in units):
        return {}
    results.require_unchanged(*files)
    trials = {}
    for own in results.examples(split="test"):
        if (place := (own.task, str(own.index))) in units:
            info = tasks[own.task]
            shown = own.support_labels() if info.hold_outs else []
            data = str(info.dataset.content_hash)
            trials[place] = AskedEpisode.of(own.queries_only(), units[place], data, shown)
    return trials
