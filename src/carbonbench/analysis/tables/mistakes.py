"""Each config's commonest confusions and worst examples, from the stored test predictions."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from carbonbench.analysis.examples import example_view, input_text
from carbonbench.analysis.tables.rows import Row, Tables
from carbonbench.analysis.wording import shortened
from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.inputs import Stored
from carbonbench.core.types import Predictions
from carbonbench.families.base import softmax
from carbonbench.families.registry import FAMILIES
from carbonbench.families.wording import WordedExample
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import PREDICTIONS
from carbonbench.results.manifest import Manifest, TaskInfo
from carbonbench.results.records import RecordedPrediction

MOST_CONFUSIONS, LONGEST_TEXT = 5, 200


def mistake_tables(folder: Path | None, manifest: Manifest) -> Tables:
    """Empty without records. The simulator's examples never recur, so it has none either."""
    tasks = {name: info for name, info in manifest.tasks.items() if not info.simulation}
    tables: Tables = {"confusions": [], "worst_examples": []}
    if not (tasks and folder and (results := ResultsFolder(folder)).has(PREDICTIONS)):
        return tables
    episodes = _test_episodes(results, tasks)
    scores = {info.method for info in manifest.configs if info.role == "score"}
    finished = results.predictions(split="test", repeat=0, status="ok")
    answered = (own for own in finished if own.task in tasks and own.method not in scores)
    # The merge writes a config's rows together, so one tally at a time is in memory.
    for (task, method, config), own in groupby(answered, attrgetter("task", "method", "config")):
        tally, names = _Tally(), {"task": task, "method": method, "config": config}
        for answers in own:
            tally.add(episodes[task, answers.episode], answers)
        tables["confusions"] += [names | row for row in tally.confusions()]
        worst = tally.worst(manifest.analysis.worst_examples)
        tables["worst_examples"] += [names | row for row in worst]
    return tables


class _Asked:
    """An episode's queries, with what all configs share of them."""

    def __init__(self, episode: Episode, task: TaskInfo) -> None:
        self._family, self._utility = FAMILIES[str(task.family)], task.utility
        self.episode, self._support = episode, episode.as_seen()[0]
        self.words = self._family.wording(episode.true_classes or episode.classes)

    @cached_property
    def classes(self) -> Counter[str]:
        queries = (WordedExample(query.input, query.label) for query in self.episode.queries)
        return Counter(name for query in queries for name in self.words.classes_of(query))

    def loss(self, answer: WordedExample) -> float:
        """The utility that this answer lacks of the best one's. A class is right or wrong."""
        given = Predictions([answer.prediction])
        utility = self._family.utility(self._utility, self._support, [answer.label], given)
        return self.words.best_utility(answer) - utility


def _test_episodes(
    results: ResultsFolder, tasks: dict[str, TaskInfo]
) -> dict[tuple[str, int], _Asked]:
    """Only their queries, with one copy of each input however often it was drawn."""
    episodes, inputs = {}, dict[Stored, Stored]()
    for recorded in results.examples(split="test"):
        if task := tasks.get(recorded.task):
            whole = recorded.queries_only()
            queries = [q._replace(input=inputs.setdefault(q.input, q.input)) for q in whole.queries]
            episodes[recorded.task, recorded.index] = _Asked(replace(whole, queries=queries), task)
    return episodes


@dataclass(frozen=True)
class _Mistake:
    asked: _Asked
    query: Labelled
    answer: WordedExample
    badness: tuple[float, float]  # the loss, and the probability of the answer given


class _Tally:
    def __init__(self) -> None:
        self._ids, self._classes = Counter[str](), Counter[str]()
        self._confused = Counter[tuple[str, str]]()
        # By example: its worst showing, and its losses over all of them.
        self._worst: dict[str, _Mistake] = {}
        self._lost = defaultdict[str, float](float)

    def add(self, asked: _Asked, given: RecordedPrediction) -> None:
        queries = asked.episode.queries
        self._ids.update(query.id for query in queries)
        self._classes.update(asked.classes)
        for index, (query, label) in enumerate(zip(queries, given.labels or (), strict=True)):
            if label == query.label:
                continue
            if (loss := asked.loss(answer := WordedExample(query.input, query.label, label))) <= 0:
                continue
            self._confused.update(asked.words.confusions(answer))
            self._lost[query.id] += loss
            badness = loss, max(softmax(given.scores[index])) if given.scores else 0.0
            if query.id not in self._worst or badness > self._worst[query.id].badness:
                self._worst[query.id] = _Mistake(asked, query, answer, badness)

    def confusions(self) -> Iterator[Row]:
        for (truth, prediction), count in self._confused.most_common(MOST_CONFUSIONS):
            total = self._classes[truth] or None
            names = {"truth": _brief(truth), "prediction": _brief(prediction)}
            yield names | {"count": count, "of": total, "share": total and count / total}

    def worst(self, count: int) -> Iterator[Row]:
        lost, worst = self._lost, self._worst
        for example in heapq.nlargest(count, worst, key=lambda e: (lost[e], worst[e].badness)):
            found = worst[example]
            episode, words = found.asked.episode, found.asked.words
            view = example_view(episode, found.query)
            yield {
                "example": example,
                "input": _brief(view.get("text", "") if episode.files else input_text(view)),
                "file": view["input"] if episode.files else None,
                "truth": _brief(words.truth(found.answer)),
                "prediction": _brief(words.prediction(found.answer)),
                "asked": self._ids[example],
                "mean_loss": lost[example] / self._ids[example],
                "episode": episode.index,
            }


def _brief(text: str) -> str:
    return shortened(text, LONGEST_TEXT)
