"""How wide a plan's intervals will be, by a pilot: the utilities that the store already holds."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import pandas as pd

from carbonbench.core.episode import Episode
from carbonbench.core.store import DamagedEntry, Store
from carbonbench.harness.jobs.data_jobs import read_episodes
from carbonbench.harness.records import EpisodeRecord, ShardLog
from carbonbench.policy.settings import is_score_entry
from carbonbench.results.log_rows import utility_of
from carbonbench.stats import planning
from carbonbench.study.data_specs import Span
from carbonbench.study.plan import Plan, Run

# Fewer units show no spread, and more would only make planning slow.
LEAST_UNITS, ENOUGH_UNITS = 10, 300


def pilots(plan: Plan, store: Store) -> dict[str, pd.DataFrame]:
    """By task: [episodes or rounds, (method, config)], with NaN where a config has not run.

    A method with no shard now, as after an edit, is stood in for by what it ran last time.
    """
    last, found = Plan.frozen(plan.folder), {}
    for task, planned in plan.tasks.items():
        pilot, draws = _Pilot(plan, task, store), planned.draws["test"]
        present = [run for run in _scored(plan) if run.task == task]
        columns = pilot.columns(present)
        lacking = {run.method for run in present} - {method for method, _ in columns}
        earlier = (run for run in _scored(last) if run.cell.draws.key == draws.key)
        columns |= pilot.columns([run for run in earlier if run.method in lacking])
        if columns:
            found[task] = pd.DataFrame(columns)
    return found


def _scored(plan: Plan | None) -> Iterator[Run]:
    for run in plan.runs if plan else ():
        if (run.split, run.repeat) == ("test", 0) and not is_score_entry(run.method):
            yield run


class _Pilot:
    def __init__(self, plan: Plan, task: str, store: Store) -> None:
        self._task, self._planned, self._store = plan.study.tasks[task], plan.tasks[task], store
        self._episodes = cache(self._read_episodes)

    def columns(self, runs: list[Run]) -> dict[tuple[str, str], pd.Series]:
        found = {(run.method, run.config): self._by_unit(run) for run in runs}
        return {key: own for key, own in found.items() if len(own) >= LEAST_UNITS}

    def _by_unit(self, run: Run) -> pd.Series:
        task, size, rows = self._task, self._planned.round_size, {}
        for episode, record in self._records(run):
            utility = utility_of(task.family, task.utility_name, episode, record.predictions)
            unit = episode.index if episode.round is None else episode.round
            rows[episode.index] = (unit, utility, record.status == "ok")
            if len(rows) == ENOUGH_UNITS * size:
                break
        frame = pd.DataFrame(rows.values(), columns=["unit", "utility", "ok"])
        units = frame.groupby("unit")["utility"]
        # A config that has only failed says nothing of the spread.
        return units.mean()[(units.size() == size) & frame["ok"].any()]

    def _records(self, run: Run) -> Iterator[tuple[Episode, EpisodeRecord]]:
        """Of shards of any size, since the count or the size may have changed since."""
        names = (address.rpartition("/")[2] for address in self._store.addresses(run.cell.folder))
        for span in sorted(Span.parse(name) for name in names if "." not in name):
            shard = ShardLog.recall(self._store, run.cell.address(span))
            if shard and (episodes := self._episodes(span)):
                yield from zip(episodes, shard.records, strict=True)

    def _read_episodes(self, span: Span) -> list[Episode]:
        try:
            return read_episodes(self._store, self._planned.draws["test"], span)[1]
        except (FileNotFoundError, DamagedEntry):
            return []


@dataclass(frozen=True)
class Precision:
    task: str
    episodes: int
    pilot: bool  # whether cached shards gave the spread, or the worst case did
    half_width: float  # of one mean utility
    score_half_width: float  # of the utilities behind a score of the largest grid
    episodes_for_half_width: int
    episodes_for_gap: int


def expected_precision(
    plan: Plan, pilots: Mapping[str, pd.DataFrame], half_width: float, gap: float
) -> list[Precision]:
    """A task's pilot has a column of utilities for each (method, config)."""
    analysis, expectations = plan.study.analysis, []
    for name in plan.tasks:
        methods = (r.method for r in plan.runs if (r.task, r.split, r.repeat) == (name, "test", 0))
        grids = Counter(method for method in methods if not is_score_entry(method))
        ranked = [method for method in grids if plan.study.methods[method].role != "reference"]
        grid, spread, gap_sd = max(grids.values()), planning.WIDEST, None
        size = plan.tasks[name].round_size  # the episodes in one statistical unit
        episodes = max(run.episodes for run in _scored(plan) if run.task == name)
        units = episodes // size
        if (pilot := pilots.get(name)) is not None:
            spread = planning.Spread.of(pilot[pilot.std().idxmax()].dropna())
            gap_sd = _gap_sd(pilot, ranked)
        expectations.append(
            Precision(
                task=name,
                episodes=episodes,
                pilot=pilot is not None,
                half_width=planning.half_width(units, analysis, spread),
                score_half_width=planning.half_width(units, analysis, spread, grid),
                episodes_for_half_width=size
                * planning.episodes_for_half_width(half_width, analysis, spread),
                episodes_for_gap=size
                * planning.episodes_for_gap(
                    gap, analysis, gap_sd, (grid, grid), max(len(ranked), 2)
                ),
            )
        )
    return expectations


def _gap_sd(pilot: pd.DataFrame, ranked: list[str]) -> float:
    """Between the two best methods, each at its best. One method's configs are far more alike."""
    keys = [key for key in pilot.mean().sort_values(ascending=False).index if key[0] in ranked]
    rivals = [key for key in keys[1:] if len(ranked) == 1 or key[0] != keys[0][0]]
    if rivals and len(gaps := (pilot[keys[0]] - pilot[rivals[0]]).dropna()) > 1:
        return planning.Spread.of(gaps).sd
    return math.sqrt(2) * float(pilot.std().max())  # as if a rival were independent of it
