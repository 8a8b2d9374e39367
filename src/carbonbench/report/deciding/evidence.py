"""Each config's result on each query row, from a results folder's records."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from carbonbench.core.errors import UserError
from carbonbench.core.hashing import file_sha256
from carbonbench.core.types import Predictions
from carbonbench.episodes.episode import Episode
from carbonbench.families.query_values import query_values
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.merging.example_records import EXAMPLES, recorded_episode
from carbonbench.harness.merging.manifest import Manifest
from carbonbench.harness.merging.records import PREDICTIONS, stream_rows
from carbonbench.report.reading.log import Log
from carbonbench.report.reading.panels import Key, Panel
from carbonbench.report.stages import LOG
from carbonbench.stats.new_rows import Design

Place = tuple[str, str]  # task, episode


@dataclass(frozen=True, eq=False)
class Evidence:
    """Where the rows are not known, a whole episode stands for one."""

    design: Design
    values: dict[Key, np.ndarray]
    rows: int | None  # distinct ones
    classes: int | None  # the most in an episode
    answered: dict[Key, dict[int, Episode]]  # where rows are known, by their line in the log


def evidence_of(folder: Path, log: Log, manifest: Manifest, panels: Sequence[Panel]) -> Evidence:
    """For the configs that ran on all these tasks. `log` is indexed by its rows in the file."""
    frame = pd.concat([_scored_rows(log, panel) for panel in panels])
    episodes = _recorded(folder, manifest, panels)
    ok = frame["status"] == "ok"
    if episodes:
        by_line = dict(_query_values(folder, manifest, frame[ok], episodes))
    else:
        by_line = {line: [value] for line, value in frame["utility"][ok].clip(0, 1).items()}
    runs: dict[Key, dict[Place, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    answered: dict[Key, dict[int, Episode]] = defaultdict(dict)
    columns = frame[["task", "episode", "method", "config"]].assign(ok=ok)
    for line, task, episode, method, config, finished in columns.itertuples():
        size = len(episodes[task, episode].queries) if episodes else 1
        found = np.array(by_line[line]) if finished else np.zeros(size)
        runs[method, config][task, episode].append(found)
        if episodes and finished:
            answered[method, config][line] = episodes[task, episode]
    units = frame.drop_duplicates(["task", "episode"]).set_index(["task", "episode"])["unit"]
    values = {
        key: np.concatenate([np.mean(own[place], axis=0) for place in units.index])
        for key, own in runs.items()
        if len(own) == len(units)
    }
    ids = {query.id for place in units.index if episodes for query in episodes[place].queries}
    classes = max((len(episode.classes) for episode in episodes.values()), default=0)
    design = _design(units, episodes, manifest, panels)
    return Evidence(design, values, len(ids) or None, classes or None, answered)


def _scored_rows(log: Log, panel: Panel) -> pd.DataFrame:
    """With each episode's statistical `unit`, and without those that a failure excluded."""
    frame = log.frame[(log.frame["task"] == panel.task) & (log.frame["split"] == "test")]
    names = ["task", "episode", "method", "config", "status", "utility"]
    frame = frame[names].assign(unit=frame["round" if panel.by_episode else "episode"].astype(str))
    return frame[frame["unit"].isin(panel.episodes)]


def _recorded(folder: Path, manifest: Manifest, panels: Sequence[Panel]) -> dict[Place, Episode]:
    """Nothing for another tool's log, nor for a simulator, whose every episode has new rows."""
    tasks, names = [panel.task for panel in panels], [Path(LOG), EXAMPLES, PREDICTIONS]
    if not all(name.as_posix() in manifest.files and (folder / name).is_file() for name in names):
        return {}
    if any(manifest.tasks[task].simulation for task in tasks):
        return {}
    for name in names:
        if file_sha256(folder / name) != manifest.files[name.as_posix()]:
            raise UserError(
                "This file has changed since the study's results were merged.",
                "Run the study again, which reruns no model, or `analyze` the log.",
                folder / name,
            )
    return {
        (row["task"], str(row["episode"])): recorded_episode(row | {"support": "[]"})
        for row in stream_rows(folder / EXAMPLES)
        if row["task"] in tasks and row["split"] == "test"
    }


def _query_values(
    folder: Path, manifest: Manifest, rows: pd.DataFrame, episodes: dict[Place, Episode]
) -> Iterator[tuple[Hashable, list[float]]]:
    """The predictions are line for line with the log. A gate's rows are its chosen actions'."""
    places = dict(zip(rows.index, zip(rows["task"], rows["episode"], strict=True), strict=True))
    for line, record in enumerate(stream_rows(folder / PREDICTIONS, ["labels", "scores"]), 1):
        if place := places.get(line):
            task, episode = manifest.tasks[place[0]], episodes[place]
            given = Predictions(json.loads(record["labels"]), json.loads(record["scores"]))
            family, support = FAMILIES[str(task.family)], episode.as_seen()[0]
            yield line, query_values(family, task.utility, support, episode.truth, given)


def _design(
    units: pd.Series, episodes: dict[Place, Episode], manifest: Manifest, panels: Sequence[Panel]
) -> Design:
    """Tasks can share their rows and their draws, so equal ids share a cluster across tasks."""
    total = sum(panel.weight for panel in panels)
    counts = units.groupby(level="task", observed=True).size()
    shares = {panel.task: panel.weight / total / counts[panel.task] for panel in panels}
    cells = []
    for (task, episode), unit in units.items():
        clusters = [unit]
        if episodes:
            data, own = manifest.tasks[task].dataset["content_hash"], episodes[task, episode]
            grouped = {row: f"{data} {number}" for row, number in own.query_units.items()}
            clusters = [grouped.get(query.id, query.id) for query in own.queries]
        cells += [(cluster, unit, task, shares[task] / len(clusters)) for cluster in clusters]
    *labels, weights = map(np.array, zip(*cells, strict=True))
    by_cluster, by_episode, by_task = (np.unique(own, return_inverse=True)[1] for own in labels)
    return Design(by_cluster, by_episode, by_task, weights)
