"""What each config answered, from a results folder's records."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from carbonbench.analysis.deciding.answers import Answers, Trial
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.panels import Key, Panel
from carbonbench.core.errors import UserError, suggest
from carbonbench.core.hashing import file_sha256
from carbonbench.core.types import Predictions
from carbonbench.families.registry import FAMILIES
from carbonbench.report.stages import LOG
from carbonbench.results.example_records import EXAMPLES, recorded_episode
from carbonbench.results.manifest import Manifest, TaskInfo
from carbonbench.results.records import PREDICTIONS, stream_rows

Place = tuple[str, str]  # task, episode


def recorded_answers(
    folder: Path, log: Log, manifest: Manifest, panels: Sequence[Panel], metric: str | None
) -> list[Answers]:
    """One a panel. `log` is indexed by its rows in the file."""
    frames = {panel.task: _scored_rows(log, panel) for panel in panels}
    units = {
        (task, episode): unit
        for task, frame in frames.items()
        for episode, unit in zip(frame["episode"], frame["unit"], strict=True)
    }
    recorded, found = _recorded(folder, manifest, units), []
    waiting: dict[int, list[tuple[Answers, Key, int]]] = defaultdict(list)
    for panel in panels:
        info = manifest.tasks.get(panel.task, TaskInfo())
        utility = _utility(metric, info, bool(recorded), folder)
        info = info.model_copy(update={"utility": utility, "weight": panel.weight})
        places = [place for place in units if place[0] == panel.task]
        trials = [recorded[own] if recorded else Trial.without_rows(units[own]) for own in places]
        found.append(answers := Answers(info, trials))
        numbers = {episode: at for at, (_, episode) in enumerate(places)}
        for line, episode, method, config, status, score, _ in frames[panel.task].itertuples():
            key, at = (method, config), numbers[episode]
            if recorded and status == "ok":
                waiting[line].append((answers, key, at))
            else:
                answers.add(key, at, min(max(score, 0.0), 1.0) if status == "ok" else 0.0)
    # The predictions are line for line with the log. A gate's rows are its chosen actions'.
    records = stream_rows(folder / PREDICTIONS, ["labels", "scores"]) if waiting else ()
    for line, record in enumerate(records, 1):
        for answers, key, at in waiting.get(line, ()):
            given = Predictions(json.loads(record["labels"]), json.loads(record["scores"]))
            answers.add(key, at, given)
    return found


def _utility(metric: str | None, info: TaskInfo, has_rows: bool, folder: Path) -> str:
    if metric in (None, info.utility):
        return info.utility
    if not has_rows:
        cause = f"These results hold no predictions on rows, from which to compute '{metric}'."
        raise UserError(cause, "Leave out --metric.", folder)
    if metric not in (known := FAMILIES[str(info.family)].utilities):
        raise UserError(f"There is no metric '{metric}' in {info.family}.", suggest(metric, known))
    return metric


def _scored_rows(log: Log, panel: Panel) -> pd.DataFrame:
    """With each episode's statistical `unit`, and without those that a failure excluded."""
    frame = log.frame[(log.frame["task"] == panel.task) & (log.frame["split"] == "test")]
    names = ["episode", "method", "config", "status", "utility"]
    frame = frame[names].assign(unit=frame["round" if panel.by_episode else "episode"].astype(str))
    return frame[frame["unit"].isin(panel.episodes)]


def _recorded(folder: Path, manifest: Manifest, units: dict[Place, str]) -> dict[Place, Trial]:
    """Nothing for another tool's log, nor for a simulator, whose every episode has new rows."""
    names = [Path(LOG), EXAMPLES, PREDICTIONS]
    if not all(name.as_posix() in manifest.files and (folder / name).is_file() for name in names):
        return {}
    if any(manifest.tasks[task].simulation for task, _ in units):
        return {}
    for name in names:
        if file_sha256(folder / name) != manifest.files[name.as_posix()]:
            raise UserError(
                "This file has changed since the study's results were merged.",
                "Run the study again, which reruns no model, or `analyze` the log.",
                folder / name,
            )
    trials = {}
    for row in stream_rows(folder / EXAMPLES):
        if row["split"] == "test" and (place := (row["task"], str(row["episode"]))) in units:
            info, episode = manifest.tasks[row["task"]], recorded_episode(row | {"support": "[]"})
            shown = [own["label"] for own in json.loads(row["support"])] if info.hold_outs else []
            trials[place] = Trial.of(episode, units[place], info.dataset["content_hash"], shown)
    return trials
