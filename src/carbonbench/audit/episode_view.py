"""One logged episode, from a results folder alone."""

import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa

from carbonbench.analysis.example_wording import example_view
from carbonbench.analysis.tables.files import read_csv
from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError, located, suggest
from carbonbench.harness.merging.merge import LOG
from carbonbench.policy.frozen import FOLDER
from carbonbench.results import records
from carbonbench.results.example_records import EXAMPLES, recorded_episode
from carbonbench.results.manifest import Manifest


def view_episode(
    folder: Path, task: str | None, method: str | None, episode: int, split: str = "test"
) -> list[dict[str, Any]]:
    """One object for each config of the method. A name may be left out where there is only one."""
    manifest = Manifest.read(folder)
    with located(folder):
        task = chosen_name("task", task, manifest.tasks)
        methods = {config.method for config in manifest.configs}
        method = chosen_name("method", method, methods | manifest.gates.keys())
        if method in manifest.gates:
            return _through_gate(folder, task, method, episode, split)
        where: dict[str, Any] = {"task": task, "split": split}
        examples = _rows(folder / EXAMPLES, **where, episode=episode)
        if not examples:
            count = len(_rows(folder / EXAMPLES, ["episode"], **where))
            fix = f"Choose one from 0 to {count - 1}." if count else "Use --split test."
            raise UserError(f"The task '{task}' has no {split} episode {episode}.", fix)
        where |= {"method": method, "episode": episode, "repeat": 0}
        logged = _rows(folder / records.PREDICTIONS, **where)
        if not logged:
            raise UserError(f"'{method}' did not run on the task '{task}'.", "Choose another.")
        scored = _rows(folder / LOG, ["config", "utility", "state_bytes"], **where)
    info, utilities = manifest.tasks[task], {row["config"]: row["utility"] for row in scored}
    carried = {}
    if info.continual:
        block, position = divmod(episode, info.continual.block)
        place = {"block": block, "position": position}
        carried = {row["config"]: {**place, "state_bytes": row["state_bytes"]} for row in scored}
    return [
        _view(recorded_episode(examples[0]), row)
        | {"family": info.family, "utility": {info.utility: utilities.get(row["config"])}}
        | carried.get(row["config"], {})
        for row in logged
    ]


def _through_gate(
    folder: Path, task: str, gate: str, episode: int, split: str
) -> list[dict[str, Any]]:
    """For each config of the gate, the action that it took; or its score's run, if that failed."""
    try:
        header, *rows = read_csv(folder / FOLDER / f"{gate}.csv")
    except (OSError, ValueError):
        header, rows = [], []
    choices = [
        dict(zip(header, row, strict=False))
        for row in rows
        if split == "test" and row[:3] == [task, str(episode), "0"]
    ]
    if not choices:
        raise UserError(
            f"The gate '{gate}' has no choice on {split} episode {episode} of '{task}'.",
            "Name a test episode of one of its tasks.",
        )
    views = []
    for choice in choices:
        own = view_episode(folder, task, choice["method"] or f"{gate}:score", episode)
        view = next((view for view in own if view["config"] == choice["config"]), own[0])
        action = {name: choice[name] for name in ("method", "config")} if choice["method"] else None
        score = float(choice["score"]) if choice["score"] else None
        views.append(view | {"config": choice["gate_config"], "action": action, "score": score})
    return views


def chosen_name(what: str, name: str | None, known: Collection[str]) -> str:
    if name is None and len(known) == 1:
        return next(iter(known))
    if name is None:
        raise UserError(f"There are several {what}s, so --{what} is needed.", suggest("", known))
    if name not in known:
        raise UserError(f"Unknown {what} '{name}'.", suggest(name, known))
    return name


def _rows(path: Path, columns: list[str] | None = None, **equal: Any) -> list[dict[str, Any]]:
    try:
        return records.read_rows(path, columns, **equal)
    except (OSError, pa.ArrowException):
        fix = "Copy the whole results folder, or run its study again. `analyze` keeps no examples."
        raise UserError("This record is missing or damaged.", fix, path) from None


def _view(episode: Episode, row: dict[str, Any]) -> dict[str, Any]:
    labels, scores, artefacts = (json.loads(row[n]) for n in ("labels", "scores", "artefacts"))
    queries = [example_view(episode, query) for query in episode.queries]
    for index, query in enumerate(queries):
        query["prediction"] = labels[index] if labels else None
        # JSON has no minus infinity, the score of an impossible class.
        query["scores"] = scores and [s if math.isfinite(s) else None for s in scores[index]]
    prompts = artefacts.get("prompts") if artefacts else None
    if isinstance(prompts, list) and len(prompts) == len(queries):
        candidates = artefacts.pop("candidates", None)
        for query, prompt in zip(queries, artefacts.pop("prompts"), strict=True):
            query.update(prompt=prompt, candidates=candidates)
        for index, query in enumerate(queries):
            query.update(_one_query(artefacts, index, len(queries)))
            if isinstance(votes := artefacts.get("votes"), list):
                query["votes"] = [_one_query(vote, index, len(queries)) for vote in votes]
    where_present = {
        "domain": episode.domain,
        "language": episode.language,
        "range": episode.range,
        "true_classes": episode.true_classes,
        "unlabelled": [example_view(episode, example) for example in episode.unlabelled],
        "further": [example_view(episode, example) for example in episode.further],
    }
    support = [example_view(episode, example) for example in episode.support]
    sides: dict[str, Any] = {"support": support, "queries": queries, **where_present}
    for side, owners in episode.layout.get("clients", {}).items():
        for example, client in zip(sides[side], owners, strict=True):
            example["client"] = client
    return {
        "config": row["config"],
        "knobs": json.loads(row["knobs"]),
        "status": row["status"],
        "error": row["error"],
        "classes": episode.classes,
        "support": support,
        "queries": queries,
        "artefacts": artefacts,
        **{name: value for name, value in where_present.items() if value},
    }


def _one_query(artefacts: Any, index: int, count: int) -> dict[str, Any]:
    """A plug-in's artefacts may use these names for anything."""
    names = {"prompts": "prompt", "replies": "reply", "log_probabilities": "log_probabilities"}
    columns = artefacts.items() if isinstance(artefacts, dict) else ()
    return {
        names[name]: values[index]
        for name, values in columns
        if name in names and isinstance(values, list) and len(values) == count
    }
