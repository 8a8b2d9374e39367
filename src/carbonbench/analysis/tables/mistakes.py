"""Each config's commonest confusions and worst examples, from the stored test predictions."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from carbonbench.analysis.example_wording import WORDING, example_view, input_text
from carbonbench.analysis.tables.rows import Row, Tables
from carbonbench.analysis.wording import shortened
from carbonbench.core.episode import Episode
from carbonbench.core.inputs import Stored
from carbonbench.core.types import Predictions
from carbonbench.families.base import softmax
from carbonbench.families.registry import FAMILIES
from carbonbench.results import records
from carbonbench.results.example_records import EXAMPLES, recorded_episode
from carbonbench.results.manifest import Manifest, TaskInfo

MOST_CONFUSIONS, LONGEST_TEXT = 5, 200
_COLUMNS = ["task", "method", "config", "split", "repeat", "episode", "status", "labels", "scores"]


def mistake_tables(folder: Path | None, manifest: Manifest) -> Tables:
    """Empty without records. The simulator's examples never recur, so it has none either."""
    tasks = {name: info for name, info in manifest.tasks.items() if not info.simulation}
    tables: Tables = {"confusions": [], "worst_examples": []}
    if not (tasks and folder and (folder / records.PREDICTIONS).exists()):
        return tables
    episodes = _test_episodes(folder, tasks)
    scores = {info.method for info in manifest.configs if info.role == "score"}
    answered = (
        row
        for row in records.stream_rows(folder / records.PREDICTIONS, _COLUMNS)
        if (row["split"], row["repeat"], row["status"]) == ("test", 0, "ok")
        if row["task"] in tasks and row["method"] not in scores
    )
    # The merge writes a config's rows together, so one tally at a time is in memory.
    for (task, method, config), rows in groupby(answered, itemgetter("task", "method", "config")):
        tally, names = _Tally(), {"task": task, "method": method, "config": config}
        for row in rows:
            tally.add(episodes[task, row["episode"]], row)
        tables["confusions"] += [names | row for row in tally.confusions()]
        worst = tally.worst(manifest.analysis.worst_examples)
        tables["worst_examples"] += [names | row for row in worst]
    return tables


def _test_episodes(folder: Path, tasks: dict[str, TaskInfo]) -> dict[tuple[str, int], "_Asked"]:
    """Only their queries, with one copy of each input however often it was drawn."""
    episodes, inputs = {}, dict[Stored, Stored]()
    for row in records.stream_rows(folder / EXAMPLES):
        if row["split"] == "test" and row["task"] in tasks:
            whole = recorded_episode(row | {"support": "[]", "unlabelled": "[]"})
            queries = [q._replace(input=inputs.setdefault(q.input, q.input)) for q in whole.queries]
            asked = _Asked(replace(whole, queries=queries), tasks[row["task"]])
            episodes[row["task"], row["episode"]] = asked
    return episodes


class _Asked:
    """An episode's queries, with what all configs share of them."""

    def __init__(self, episode: Episode, task: TaskInfo) -> None:
        self.episode, self.task = episode, task
        self.words = WORDING[str(task.family)](episode.true_classes or episode.classes)
        self._support = episode.as_seen()[0]

    @cached_property
    def classes(self) -> Counter[str]:
        queries = (query._asdict() for query in self.episode.queries)
        return Counter(name for query in queries for name in self.words.classes_of(query))

    def loss(self, query: dict[str, Any]) -> float:
        """The utility that this answer lacks of the best one's. A class is right or wrong."""
        family, given = FAMILIES[str(self.task.family)], Predictions([query["prediction"]])
        utility = family.utility(self.task.utility, self._support, [query["label"]], given)
        return self.words.best_utility(query) - utility


@dataclass
class _Example:
    """Its worst showing, and its losses over all of them."""

    asked: _Asked
    query: dict[str, Any]
    badness: tuple[float, float]  # the loss, and the probability of the answer given
    total_loss: float = 0.0


class _Tally:
    def __init__(self) -> None:
        self._ids, self._classes = Counter[str](), Counter[str]()
        self._confused = Counter[tuple[str, str]]()
        self._missed: dict[str, _Example] = {}

    def add(self, asked: _Asked, row: Row) -> None:
        self._ids.update(query.id for query in asked.episode.queries)
        self._classes.update(asked.classes)
        given = zip(asked.episode.queries, json.loads(row["labels"]), strict=True)
        others = {
            index: example_view(asked.episode, query) | {"prediction": label}
            for index, (query, label) in enumerate(given)
            if label != query.label
        }
        scores = json.loads(row["scores"]) if others else None
        for index, query in others.items():
            if (loss := asked.loss(query)) <= 0:
                continue
            self._confused.update(asked.words.confusions(query))
            badness = loss, max(softmax(scores[index])) if scores else 0.0
            found = self._missed.setdefault(query["id"], _Example(asked, query, badness))
            if badness > found.badness:
                found.asked, found.query, found.badness = asked, query, badness
            found.total_loss += loss

    def confusions(self) -> Iterator[Row]:
        for (truth, prediction), count in self._confused.most_common(MOST_CONFUSIONS):
            total = self._classes[truth] or None
            names = {"truth": _brief(truth), "prediction": _brief(prediction)}
            yield names | {"count": count, "of": total, "share": total and count / total}

    def worst(self, count: int) -> Iterator[Row]:
        missed = self._missed.values()
        for found in heapq.nlargest(count, missed, key=lambda e: (e.total_loss, e.badness)):
            query, words = found.query, found.asked.words
            is_media = bool(found.asked.episode.files)
            yield {
                "example": query["id"],
                "input": _brief(query.get("text", "") if is_media else input_text(query)),
                "file": query["input"] if is_media else None,
                "truth": _brief(words.truth(query)),
                "prediction": _brief(words.prediction(query)),
                "asked": self._ids[query["id"]],
                "mean_loss": found.total_loss / self._ids[query["id"]],
                "episode": found.asked.episode.index,
            }


def _brief(text: str) -> str:
    return shortened(text, LONGEST_TEXT)
