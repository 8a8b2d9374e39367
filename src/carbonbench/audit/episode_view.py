"""One logged episode, from a results folder alone."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypedDict, cast

from carbonbench.analysis.examples import Example, example_view
from carbonbench.analysis.tables.files import read_csv
from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError, located, suggest
from carbonbench.policy.frozen import FOLDER
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.records import RecordedPrediction


class EpisodeView(TypedDict, total=False):
    """What `show --json` prints of one config. Those from `domain` on are there if they apply."""

    config: str
    knobs: dict[str, Any]
    status: str
    error: str | None
    classes: list[str]
    support: list[Example]
    queries: list[Example]
    artefacts: dict[str, Any] | None
    family: str
    utility: dict[str, float]  # by its name
    domain: str
    language: str
    range: tuple[float, float]
    true_classes: list[str]
    unlabelled: list[Example]
    further: list[Example]
    # On the continual track.
    block: int
    position: int
    state_bytes: float
    # Of a gate.
    action: dict[str, str] | None
    score: float | None


def view_episode(
    folder: Path,
    task: str | None,
    method: str | None,
    episode: int,
    split: str = "test",
    config: str | None = None,
) -> list[EpisodeView]:
    """One for each config of the method. A name may be left out where there is only one."""
    results = ResultsFolder(folder)
    manifest = results.manifest
    with located(folder):
        task = chosen_name("task", task, manifest.tasks)
        methods = {info.method for info in manifest.configs}
        method = chosen_name("method", method, methods | manifest.gates.keys())
        viewer = _through_gate if method in manifest.gates else _of_method
        views = viewer(results, task, method, episode, split)
    if config is not None:
        chosen_name("config", config, [view["config"] for view in views])
    return [view for view in views if config in (None, view["config"])]


def _of_method(
    results: ResultsFolder, task: str, method: str, episode: int, split: str
) -> list[EpisodeView]:
    if not (examples := list(results.examples(task=task, split=split, episode=episode))):
        count = results.manifest.tasks[task].episodes.get(split)
        fix = f"Choose one from 0 to {count - 1}." if count else "Use --split test."
        raise UserError(f"The task '{task}' has no {split} episode {episode}.", fix)
    where = {"task": task, "split": split, "method": method, "episode": episode, "repeat": 0}
    logged = results.log_rows(["utility", "state_bytes"], **where)
    info, views = results.manifest.tasks[task], []
    for row, record in zip(logged, results.predictions(True, **where), strict=False):
        view = _view(examples[0].episode(), record)
        view |= {"family": str(info.family), "utility": {info.utility: row["utility"]}}
        if info.continual:
            block, position = divmod(episode, info.continual.block)
            view |= {"block": block, "position": position, "state_bytes": row["state_bytes"]}
        views.append(view)
    if not views:
        own = (i for i in results.manifest.configs if i.method == method and task in i.episodes)
        if ran := max((info.episodes[task].get(split, 0) for info in own), default=0):
            cause = f"'{method}' ran only the first {ran:,} {split} episodes of '{task}'."
            raise UserError(cause, f"Choose one from 0 to {ran - 1}.")
        raise UserError(f"'{method}' did not run on the task '{task}'.", "Choose another.")
    return views


def _through_gate(
    results: ResultsFolder, task: str, gate: str, episode: int, split: str
) -> list[EpisodeView]:
    """For each config of the gate, the action that it took; or a score's run, if that failed."""
    try:
        header, *rows = read_csv(results.path / FOLDER / f"{gate}.csv")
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
        if choice["method"]:
            own = _of_method(results, task, choice["method"], episode, split)
            view = next(view for view in own if view["config"] == choice["config"])
        else:
            entries = dict.fromkeys(score.name for score in results.manifest.gates[gate].scores)
            own = [v for entry in entries for v in _of_method(results, task, entry, episode, split)]
            view = next((view for view in own if view["status"] != "ok"), own[0])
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


def _view(episode: Episode, record: RecordedPrediction) -> EpisodeView:
    labels, scores, artefacts = record.labels, record.scores, record.artefacts
    queries = [example_view(episode, query) for query in episode.queries]
    for index, query in enumerate(queries):
        query["prediction"] = labels[index] if labels else None
        if record.ranked:
            query["novelty"] = record.ranked[index][0]
        # JSON has no minus infinity, the score of an impossible class.
        query["scores"] = scores and [s if math.isfinite(s) else None for s in scores[index]]
    prompts = artefacts.get("prompts") if artefacts else None
    if artefacts and isinstance(prompts, list) and len(prompts) == len(queries):
        candidates = artefacts.pop("candidates", None)
        for query, prompt in zip(queries, artefacts.pop("prompts"), strict=True):
            query.update({"prompt": prompt, "candidates": candidates} if prompt else {})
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
    view: EpisodeView = {
        "config": record.config,
        "knobs": record.knobs,
        "status": record.status,
        "error": record.error,
        "classes": episode.classes,
        "support": support,
        "queries": queries,
        "artefacts": artefacts,
    }
    return view | cast(EpisodeView, {name: own for name, own in where_present.items() if own})


def _one_query(artefacts: Any, index: int, count: int) -> dict[str, Any]:
    """A plug-in's artefacts may use these names for anything."""
    names = {"prompts": "prompt", "replies": "reply", "log_probabilities": "log_probabilities"}
    columns = artefacts.items() if isinstance(artefacts, dict) else ()
    return {
        names[name]: values[index]
        for name, values in columns
        if name in names and isinstance(values, list) and len(values) == count
        if values[index] is not None  # as where a cascade's prompt was not needed
    }
