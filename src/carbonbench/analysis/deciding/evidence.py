"""Each config's result on each query row, and what may be claimed from that."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from operator import eq
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.panels import Key, Panel
from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError, suggest
from carbonbench.core.types import NONE, Predictions, Support
from carbonbench.families.open_set import NONE_NAME
from carbonbench.families.query_values import query_values
from carbonbench.families.registry import FAMILIES
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import EXAMPLES, LOG, PREDICTIONS, ROWS
from carbonbench.results.manifest import TaskInfo
from carbonbench.stats.claims import Claim, are_given, claim_of, pooled_f1, without_luck
from carbonbench.stats.new_rows import Design, Estimate

Place = tuple[str, str]  # task, episode
NO_CLASS = -1
# The odds of a right answer are taken to grow at most as this power of the rows learned from.
LEARNING = 0.5


def rows_to_fit(info: TaskInfo) -> int:
    return info.distinct_rows or info.dataset.rows


def classifies(info: TaskInfo) -> bool:
    """Another tool's log names no family."""
    return bool(info.family and FAMILIES[info.family].classifies)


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
        # `NONE` is the index of the last.
        classes = [
            *(episode.true_classes or episode.classes),
            *[NONE_NAME] * (NONE in episode.truth),
        ]
        return cls(unit, rows, clusters, episode.truth, support, classes, shown)

    @classmethod
    def without_rows(cls, unit: str) -> "AskedEpisode":
        """The whole episode stands for one."""
        return cls(unit, [], [unit], [], Support([], [], []), [], [])


class _Run(NamedTuple):
    """Of a config. Each array has an entry or a row for each query."""

    trial: int
    values: np.ndarray
    given: np.ndarray  # the classes, where the task pools them


class TaskAnswers:
    """One task's queries, and what each config made of them."""

    def __init__(
        self,
        info: TaskInfo,
        trials: Sequence[AskedEpisode],
        weights: np.ndarray | None = None,
        classes: list[str] | None = None,
    ) -> None:
        """The queries' `weights` sum to 1. By default each trial counts alike."""
        self.info, self.trials = info, trials
        # Hold-outs ask the same classes each time, as a deployment does.
        pooled = trials if info.hold_outs and classifies(info) else ()
        self.classes = classes or sorted({name for own in pooled for name in own.classes})
        self._numbers = {name: at for at, name in enumerate(self.classes)}
        self._pools_f1 = bool(self.classes) and info.utility == "macro_f1"
        self.has_sets = classifies(info) and FAMILIES[str(info.family)].label_sets
        self.counts_hits = classifies(info) and info.utility == "accuracy"
        self.rows = [row for trial in trials for row in trial.rows]
        self.clusters = [cluster for trial in trials for cluster in trial.clusters]
        self.sizes = sizes = np.array([len(trial.clusters) for trial in trials])
        self._queries = np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])
        self.weights = np.repeat(1 / sizes / len(sizes), sizes) if weights is None else weights
        self._runs: dict[Key, list[_Run]] = defaultdict(list)
        self._parts: dict[frozenset[int], TaskAnswers] = {}

    def add(self, key: Key, at: int, outcome: Predictions | float) -> None:
        """Of one run on the trial `at`. A bare utility is that of a failure, or has no rows."""
        trial, size = self.trials[at], len(self._queries[at])
        if not isinstance(outcome, Predictions):
            values, labels = [outcome] * size, [None] * size
        elif self.counts_hits:
            labels = outcome.labels
            values = list(map(eq, trial.truth, labels))
        else:
            family, labels = FAMILIES[str(self.info.family)], outcome.labels
            values = query_values(family, self.info.utility, trial.support, trial.truth, outcome)
        given = self._numbered(trial, labels if self.classes else [])
        self._runs[key].append(_Run(at, np.array(values, np.float64), given))

    @property
    def keys(self) -> list[Key]:
        return list(self._runs)

    def of(self, *keys: Key) -> "TaskAnswers":
        """On the trials that all of these ran. The methods below are for a config that ran all."""
        ran = frozenset.intersection(*(self._ran[key] for key in keys))
        if len(ran) == len(self.trials):
            return self
        if ran not in self._parts:
            places = {trial: at for at, trial in enumerate(sorted(ran))}
            part = TaskAnswers(self.info, [self.trials[at] for at in places], classes=self.classes)
            for key in (key for key, own in self._ran.items() if own >= ran):
                kept = (run for run in self._runs[key] if run.trial in ran)
                part._runs[key] = [_Run(places[run.trial], *run[1:]) for run in kept]
            self._parts[ran] = part
        return self._parts[ran]

    @cached_property
    def _ran(self) -> dict[Key, frozenset[int]]:
        return {key: frozenset(run.trial for run in runs) for key, runs in self._runs.items()}

    @cached_property
    def numbered_clusters(self) -> tuple[np.ndarray, np.ndarray]:
        """Each query's place among the distinct ones, and those."""
        places, names = pd.factorize(np.array(self.clusters, object))
        return places, names.astype(str)

    def values(self, key: Key) -> np.ndarray:
        """One a query. Their weighted mean is the config's utility."""
        if self._pools_f1:
            return self.macro_f1(key)
        places, values, _ = self._all_runs(key)
        return np.bincount(places, values) / np.bincount(places)

    def macro_f1(self, key: Key) -> np.ndarray:
        """Of hold-outs, as `values`."""
        places, _, given = self._all_runs(key)
        repeats = np.bincount(places)
        values = pooled_f1(self.truth[places], given, (self.weights / repeats)[places])
        return np.bincount(places, values) / repeats

    def hits(self, key: Key) -> np.ndarray:
        """For each class in `truth`, whether its query was given it."""
        places, _, given = self._all_runs(key)
        hits = [np.bincount(places, own) for own in are_given(self.truth[places], given).T]
        return np.transpose(hits / np.bincount(places))

    def by_class(self, key: Key) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Of hold-outs: the places of each class's queries, and whether each was given it."""
        if not self.classes:
            return {}
        hits = self.hits(key)
        places = (np.nonzero(self.truth == at) for at in range(len(self.classes)))
        return {name: (own[0], hits[own]) for name, own in zip(self.classes, places, strict=True)}

    @cached_property
    def truth(self) -> np.ndarray:
        """For each query, a row of its classes' places in `classes`, filled up with NO_CLASS."""
        return _stacked([self._numbered(trial, trial.truth) for trial in self.trials])

    @property
    def untested(self) -> float:
        """The share of the utility that falls to classes that could not be held out."""
        if self._pools_f1 and self.info.untested:
            return 1 - len(np.setdiff1d(self.truth, NO_CLASS)) / len(self.classes)
        return self.info.untested

    @property
    def gain(self) -> float:
        """By what factor the odds of a right answer may be higher for a fit on all rows."""
        if not (self.info.hold_outs and self.rows):
            return 1.0
        gain = (rows_to_fit(self.info) / fmean(len(own.shown) for own in self.trials)) ** LEARNING
        if self.has_sets or not self.classes:
            return gain
        # A small class is asked just when it is short of a row, which the others are not.
        truth = self.truth[:, 0]
        labels = (self._numbered(trial, trial.shown)[:, 0] for trial in self.trials)
        sizes = np.array([np.bincount(own, minlength=len(self.classes)) for own in labels]).clip(1)
        when_asked = np.concatenate(
            [own[truth[at]] for own, at in zip(sizes, self._queries, strict=True)]
        )
        return gain * float(self.weights @ (sizes.mean(axis=0)[truth] / when_asked))

    def _numbered(self, trial: AskedEpisode, labels: Sequence[Any]) -> np.ndarray:
        sets = [() if own is None else own if self.has_sets else (own,) for own in labels]
        found = np.full((len(sets), max([1, *map(len, sets)])), NO_CLASS)
        for row, own in zip(found, sets, strict=True):
            row[: len(own)] = [self._numbers[trial.classes[index]] for index in own]
        return found

    def _all_runs(self, key: Key) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each answer's place among all the task's queries, its value and its classes."""
        trials, values, given = zip(*self._runs[key], strict=True)
        places = np.concatenate([self._queries[at] for at in trials])
        return places, np.concatenate(values), _stacked(given)


def _stacked(blocks: Sequence[np.ndarray]) -> np.ndarray:
    width = max(block.shape[1] for block in blocks)
    gaps = ([(0, 0), (0, width - block.shape[1])] for block in blocks)
    return np.vstack([*map(partial(np.pad, constant_values=NO_CLASS), blocks, gaps)])


class RowEvidence:
    """On the weighted mixture of some tasks, for the configs that ran on all."""

    def __init__(self, tasks: Sequence[TaskAnswers]) -> None:
        self.tasks, trials = tasks, [trial for task in tasks for trial in task.trials]
        weights = np.array([task.info.weight for task in tasks])
        self._shares = weights / weights.sum()
        self._untested = float(self._shares @ [task.untested for task in tasks])
        named = [task.numbered_clusters for task in tasks]
        self._clusters = np.unique(np.concatenate([names for _, names in named]))
        self._units, units = np.unique([trial.unit for trial in trials], return_inverse=True)
        places = np.repeat(np.arange(len(tasks)), [len(task.weights) for task in tasks])
        self.design = Design(
            np.concatenate([self._clusters.searchsorted(names)[at] for at, names in named]),
            np.repeat(units, np.concatenate([task.sizes for task in tasks])),
            places,
            self._shares[places] * np.concatenate([task.weights for task in tasks]),
            raced=any(task.info.raced for task in tasks),
            same_rows=all(task.info.fixed_queries for task in tasks),
        )
        self.keys = sorted(set.intersection(*(set(task.keys) for task in tasks)))
        self.deploys = all(task.info.hold_outs and task.rows for task in tasks)
        self.classes = max(len(own.support.classes) for own in trials) or None  # in one episode
        self._values: dict[Key, np.ndarray] = {}
        self._parts = {tuple(tasks): self}

    @cached_property
    def rows(self) -> int | None:
        """The distinct ones."""
        return len({row for task in self.tasks for row in task.rows}) or None

    def of(self, *keys: Key) -> "RowEvidence":
        """On the episodes that all of these ran."""
        if (tasks := tuple(task.of(*keys) for task in self.tasks)) not in self._parts:
            self._parts[tasks] = RowEvidence(tasks)
        return self._parts[tasks]

    def values(self, key: Key) -> np.ndarray:
        """One a query, of a config that ran all these episodes."""
        if key not in self._values:
            self._values[key] = np.concatenate([task.values(key) for task in self.tasks])
        return self._values[key]

    def gap(self, a: Key, b: Key) -> Estimate:
        """Paired. Both are wrong on the untested share."""
        both = self.of(a, b)
        return both.design.gap(*(both.values(key) * (1 - self._untested) for key in (a, b)))

    def claims(self, rivals: Collection[Key], error_rate: float) -> dict[Key, Claim]:
        """The one estimate and interval of each config, whichever of the `rivals` is picked."""
        fair = self._without_luck(rivals) if len(rivals) > 1 else {}
        gain = float(self._shares @ [task.gain for task in self.tasks])
        found, classes = {}, max(len(task.classes) for task in self.tasks)
        for key in self.keys:
            design, values = self.of(key).design, self.of(key).values(key)
            tested = design.of_one_fit(values, classes) if self.deploys else design.utility(values)
            luck = round(tested.value - fair.get(key, tested.value), 12)
            found[key] = claim_of(
                tested, error_rate, luck, self._untested, gain if key in rivals else 1.0
            )
        return found

    def _without_luck(self, rivals: Collection[Key]) -> dict[Key, float]:
        """Between configs that ran different episodes, those are luck too."""
        parts, rows = {key: self.of(key) for key in rivals}, len(self._clusters)
        differ = len(set(parts.values())) > 1
        means, effects = (
            np.empty(len(parts)),
            np.zeros((len(parts), rows + differ * len(self._units))),
        )
        for at, (key, own) in enumerate(parts.items()):
            design, values = own.design, own.values(key)
            means[at] = values @ design.weights
            effects[at, self._clusters.searchsorted(own._clusters)] = design.by_row(values)
            if differ:
                effects[at, rows + self._units.searchsorted(own._units)] = design.by_episode(values)
        return dict(zip(parts, without_luck(means, effects).tolist(), strict=True))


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
            # Scores are most of the file, and slow to read.
            given = Predictions(prediction.labels) if answers.counts_hits else prediction.outputs
            answers.add(key, at, given)
    return found


def _utility(metric: str | None, info: TaskInfo, has_rows: bool, results: ResultsFolder) -> str:
    if metric in (None, info.utility):
        return info.utility
    if not has_rows:
        cause = f"These results hold no predictions on rows, from which to compute '{metric}'."
        raise UserError(cause, "Leave out --metric.", results.path)
    if metric not in (known := FAMILIES[str(info.family)].utility_names(info.out_of_scope > 0)):
        raise UserError(f"There is no metric '{metric}' in {info.family}.", suggest(metric, known))
    return metric


def _scored_rows(log: Log, panel: Panel) -> pd.DataFrame:
    """With each episode's statistical `unit`, and without those that a failure excluded."""
    frame = log.frame[(log.frame["task"] == panel.task) & (log.frame["split"] == "test")]
    names = ["episode", "method", "config", "status", "utility"]
    frame = frame[names].assign(unit=frame["round" if panel.by_episode else "episode"].astype(str))
    frame = frame[frame["unit"].isin(panel.episodes)]
    if not panel.by_episode:
        return frame
    # A config may have stopped within a round.
    own, whole = (
        frame.groupby([*config, "unit"])["episode"].transform("nunique")
        for config in (["method", "config"], [])
    )
    return frame[own == whole]


def _recorded_trials(results: ResultsFolder, units: dict[Place, str]) -> dict[Place, AskedEpisode]:
    """None for another tool's log, nor for a simulator, whose every episode has new rows."""
    tasks, files = results.manifest.tasks, (LOG, EXAMPLES, PREDICTIONS)
    if not results.lists(*files) or any(tasks[task].simulation for task, _ in units):
        return {}
    results.require_unchanged(*files, *filter(results.lists, [ROWS]))
    trials = {}
    for own in results.examples(split="test"):
        if (place := (own.task, str(own.index))) in units:
            info = tasks[own.task]
            shown = own.support_labels() if info.hold_outs else []
            data = str(info.dataset.content_hash)
            trials[place] = AskedEpisode.of(own.queries_only(), units[place], data, shown)
    return trials
