"""Each config's commonest confusions and worst examples, from the stored test predictions."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, compress, count, groupby, starmap
from operator import attrgetter, ne
from pathlib import Path
from typing import Any, NamedTuple

from carbonbench.analysis.examples import example_view, input_text
from carbonbench.analysis.tables.rows import Row, Tables
from carbonbench.analysis.wording import shortened
from carbonbench.core.episode import Episode, Labelled
from carbonbench.core.rows import Row as DataRow
from carbonbench.core.types import Predictions
from carbonbench.families.registry import FAMILIES
from carbonbench.families.wording import WordedExample
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import PREDICTIONS, ROWS
from carbonbench.results.manifest import Manifest, TaskInfo
from carbonbench.results.records import RecordedPrediction

MOST_CONFUSIONS, LONGEST_TEXT = 5, 200


def mistake_tables(folder: Path | None, manifest: Manifest) -> Tables:
    """Empty without records. The simulator's examples never recur, so it has none either."""
    tasks = {name: info for name, info in manifest.tasks.items() if not info.simulation}
    tables: Tables = {"confusions": [], "worst_examples": []}
    if not (tasks and folder and (results := ResultsFolder(folder)).has(PREDICTIONS)):
        return tables
    scores = {info.method for info in manifest.configs if info.role == "score"}
    finished = results.predictions(split="test", repeat=0, status="ok")
    answered = (own for own in finished if own.task in tasks and own.method not in scores)
    # The merge writes a task's rows together, and a config's, so one of each is in memory.
    episodes_of = lru_cache(1)(lambda task: _test_episodes(results, task, tasks[task]))
    for (task, method, config), own in groupby(answered, attrgetter("task", "method", "config")):
        tally, names = _Tally(), {"task": task, "method": method, "config": config}
        for answers in own:
            tally.add(episodes_of(task)[answers.episode], answers)
        tables["confusions"] += [names | row for row in tally.confusions()]
        worst = tally.worst(manifest.analysis.worst_examples)
        tables["worst_examples"] += [names | row for row in worst]
    return tables


class _Asked:
    """An episode's queries, with what all configs share of them."""

    def __init__(
        self, head: Episode, rows: list[DataRow], truth: list[Any], task: TaskInfo
    ) -> None:
        self._family, self._utility = FAMILIES[str(task.family)], task.utility
        self.head, self.truth = head, truth
        self.ids, self._inputs = zip(*rows, strict=True)
        self.words = self._family.wording(head.true_classes or head.classes)
        queries = map(WordedExample, self._inputs, truth)
        self.classes = list(chain.from_iterable(map(self.words.classes_of, queries)))

    def answer(self, index: int, label: Any) -> WordedExample:
        return WordedExample(self._inputs[index], self.truth[index], label)

    def loss(self, answer: WordedExample) -> float:
        """The utility that this answer lacks of the best one's. A class is right or wrong."""
        if self._family.labels_are_classes:
            return float(answer.prediction != answer.label)
        given, support = Predictions([answer.prediction]), self.head.as_seen()[0]
        utility = self._family.utility(self._utility, support, [answer.label], given)
        return self.words.best_utility(answer) - utility


def _test_episodes(results: ResultsFolder, name: str, task: TaskInfo) -> dict[int, _Asked]:
    episodes, copies = {}, dict[DataRow, DataRow]()
    for own in results.examples(task=name, split="test"):
        rows, truth = own.side("queries")
        if not results.has(ROWS):  # Format 1 has a copy of an input for each time it was drawn.
            rows = [copies.setdefault(row, row) for row in rows]
        episodes[own.index] = _Asked(own.head(), rows, truth, task)
    return episodes


class _Mistake(NamedTuple):
    asked: _Asked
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
        self._ids.update(asked.ids)
        self._classes.update(asked.classes)
        confused = []
        labels = given.labels or ()
        for index in compress(count(), starmap(ne, zip(labels, asked.truth, strict=True))):
            if (loss := asked.loss(answer := asked.answer(index, labels[index]))) <= 0:
                continue
            confused += asked.words.confusions(answer)
            example = asked.ids[index]
            self._lost[example] += loss
            badness = loss, _top_probability(scores[index]) if (scores := given.scores) else 0.0
            if example not in self._worst or badness > self._worst[example].badness:
                self._worst[example] = _Mistake(asked, answer, badness)
        self._confused.update(confused)

    def confusions(self) -> Iterator[Row]:
        for (truth, prediction), times in self._confused.most_common(MOST_CONFUSIONS):
            total = self._classes[truth] or None
            names = {"truth": _brief(truth), "prediction": _brief(prediction)}
            yield names | {"count": times, "of": total, "share": total and times / total}

    def worst(self, most: int) -> Iterator[Row]:
        lost, worst = self._lost, self._worst
        for example in heapq.nlargest(most, worst, key=lambda e: (lost[e], worst[e].badness)):
            found = worst[example]
            episode, words = found.asked.head, found.asked.words
            view = example_view(episode, Labelled(example, found.answer.input, None))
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


def _top_probability(logits: list[float]) -> float:
    top = max(logits)
    return 1 / sum([math.exp(logit - top) for logit in logits])


def _brief(text: str) -> str:
    return shortened(text, LONGEST_TEXT)
