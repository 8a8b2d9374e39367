"""Each config's confusions and wrong rows, from the stored test predictions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, compress, count, groupby, islice, starmap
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
Confusion = tuple[str, str]  # a true class, and what was given for it


def mistake_tables(folder: Path | None, manifest: Manifest) -> Tables:
    tables: Tables = {"confusions": [], "worst_examples": []}
    for (task, method, config), tally in tallies(folder, manifest):
        names = {"task": task, "method": method, "config": config}
        tables["confusions"] += [names | row for row in tally.confusions()]
        worst = islice(tally.wrong_rows(), manifest.analysis.worst_examples)
        tables["worst_examples"] += [names | _table_row(own) for own in worst]
    return tables


def tallies(
    folder: Path | None, manifest: Manifest
) -> Iterator[tuple[tuple[str, str, str], "Tally"]]:
    """By task, method and config. None without records, or for the simulator's one-off examples."""
    tasks = {name: info for name, info in manifest.tasks.items() if not info.simulation}
    if not (tasks and folder and (results := ResultsFolder(folder)).has(PREDICTIONS)):
        return
    scores = {info.method for info in manifest.configs if info.role == "score"}
    finished = results.predictions(split="test", repeat=0, status="ok")
    answered = (own for own in finished if own.task in tasks and own.method not in scores)
    # The merge writes a task's rows together, and a config's, so one of each is in memory.
    episodes_of = lru_cache(1)(lambda task: _test_episodes(results, task, tasks[task]))
    for names, own in groupby(answered, attrgetter("task", "method", "config")):
        tally = Tally()
        for answers in own:
            tally.add(episodes_of(answers.task)[answers.episode], answers)
        yield names, tally


class WrongRow(NamedTuple):
    """An example that a config got wrong at least once, with its worst answer."""

    example: str  # its id in the records
    input: str
    file: str | None  # of an image or a clip
    truth: str
    prediction: str
    wrong: int  # how often, of `asked`
    asked: int
    mean_loss: float
    episode: int
    confusions: list[Confusion]  # of all its wrong answers


def _table_row(own: WrongRow) -> Row:
    row = own._asdict()
    row |= {name: _brief(row[name]) for name in ("input", "truth", "prediction")}
    return {name: cell for name, cell in row.items() if name not in ("wrong", "confusions")}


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


class Tally:
    """One config's answers on one task."""

    def __init__(self) -> None:
        self.asked, self.classes = Counter[str](), Counter[str]()  # by example, and by true class
        self.confused = Counter[Confusion]()
        # By example: its worst showing, and what all its wrong answers lost and confused.
        self._worst: dict[str, _Mistake] = {}
        self._losses = defaultdict[str, list[float]](list)
        self._confusions = defaultdict[str, list[Confusion]](list)

    def add(self, asked: _Asked, given: RecordedPrediction) -> None:
        self.asked.update(asked.ids)
        self.classes.update(asked.classes)
        confused = []
        labels = given.labels or ()
        for index in compress(count(), starmap(ne, zip(labels, asked.truth, strict=True))):
            if (loss := asked.loss(answer := asked.answer(index, labels[index]))) <= 0:
                continue
            example = asked.ids[index]
            confused += (own := asked.words.confusions(answer))
            self._confusions[example] += own
            self._losses[example].append(loss)
            badness = loss, _top_probability(scores[index]) if (scores := given.scores) else 0.0
            if example not in self._worst or badness > self._worst[example].badness:
                self._worst[example] = _Mistake(asked, answer, badness)
        self.confused.update(confused)

    def confusions(self) -> Iterator[Row]:
        for (truth, prediction), times in self.confused.most_common(MOST_CONFUSIONS):
            total = self.classes[truth] or None
            names = {"truth": _brief(truth), "prediction": _brief(prediction)}
            yield names | {"count": times, "of": total, "share": total and times / total}

    def wrong_rows(self) -> Iterator[WrongRow]:
        """Those that lost most in all come first, and of equals the surer mistake."""
        worst = self._worst
        lost = {example: sum(own) for example, own in self._losses.items()}
        for example in sorted(worst, key=lambda e: (lost[e], worst[e].badness), reverse=True):
            found = worst[example]
            episode, words = found.asked.head, found.asked.words
            view = example_view(episode, Labelled(example, found.answer.input, None))
            yield WrongRow(
                example,
                view.get("text", "") if episode.files else input_text(view),
                view["input"] if episode.files else None,
                words.truth(found.answer),
                words.prediction(found.answer),
                len(self._losses[example]),
                self.asked[example],
                lost[example] / self.asked[example],
                episode.index,
                list(dict.fromkeys(self._confusions[example])),
            )


def _top_probability(logits: list[float]) -> float:
    top = max(logits)
    return 1 / sum([math.exp(logit - top) for logit in logits])


def _brief(text: str) -> str:
    return shortened(text, LONGEST_TEXT)
