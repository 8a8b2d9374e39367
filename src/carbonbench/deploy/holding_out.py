"""What an export is expected to score, and what its scores mean, from rows that a fit has not seen.

The one figure that it states is `recommend`'s or, if that is of other fits, its own.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from carbonbench.analysis.deciding import words
from carbonbench.analysis.deciding.classes import on_classes, weak_classes
from carbonbench.analysis.deciding.evidence import AskedEpisode, RowEvidence, TaskAnswers
from carbonbench.analysis.deciding.recommend import recommend
from carbonbench.analysis.deciding.result import Interval
from carbonbench.core.types import Predictions, Support
from carbonbench.data.items import Item
from carbonbench.deploy.choosing import ChosenConfig
from carbonbench.deploy.disclosures import dropped_shifts
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.manifest import Expected, HeldOut
from carbonbench.deploy.probabilities import fit_by_class, fit_temperature, scores_of
from carbonbench.deploy.rows import FOLDS, TaskRows
from carbonbench.families.base import PROMPTING
from carbonbench.families.prompts import Prompt
from carbonbench.methods.base import Method
from carbonbench.results.manifest import TaskInfo

# Enough for one temperature.
ENOUGH_ROWS = 400


class Fold(NamedTuple):
    fitted: Fitted
    taken: Sequence[int]  # the rows that it was fitted on
    held: list[int]  # and those that it has not seen


class FoldResult(NamedTuple):
    taken: Sequence[int]
    asked: list[int]
    given: Predictions


@dataclass(frozen=True)
class HeldOutResults:
    results: list[FoldResult]
    truth: np.ndarray
    # They sum to 1, and restore each class's share where some of its rows could not be asked.
    weights: np.ndarray
    refitted: bool  # or else the exported fit itself was asked

    def temperatures(self, rows: TaskRows) -> tuple[float, list[float]]:
        """For all classes alike, and for each."""
        scores = np.concatenate([scores_of(own.given, len(rows.classes)) for own in self.results])
        alike = fit_temperature(scores, self.truth, self.weights)
        sizes = np.bincount(rows.support.labels)
        return alike, fit_by_class(scores, self.truth, self.weights, sizes, alike)

    def held_out(self) -> HeldOut:
        from scipy.stats import binomtest

        labels = [label for own in self.results for label in own.given.labels]
        right, count = int(sum(self.truth == labels)), len(labels)
        lo, hi = binomtest(right, count).proportion_ci(method="wilson")
        return HeldOut(rows=count, refitted=self.refitted, accuracy=right / count, lo=lo, hi=hi)


def _shown_by(prompts: Sequence[Prompt], rows: TaskRows) -> list[Item]:
    quoted = {text for prompt in prompts for text, _ in prompt.demonstrations}
    return [item for item in rows.items if item.input in quoted]


def to_keep_back(
    built: Method, prompts: Sequence[Prompt], rows: TaskRows, seen: Sequence[Item]
) -> list[int]:
    """Other demonstrations can score very differently, so a prompt is judged as it is.

    One that shows most rows, or was tuned on all, must do without some for that.
    """
    if not any(prompt.demonstrations for prompt in prompts):
        return []
    if "trainable" in built.needs or 2 * len(_shown_by(prompts, rows)) > len(rows.items):
        return _first_rows(next(rows.folds(seen), []), 0)
    return []


def ask(
    built: Method,
    fitted: Fitted,
    prompts: Sequence[Prompt],
    rows: TaskRows,
    taken: Sequence[int],
    seen: Sequence[Item],
    batch: int,
) -> HeldOutResults | None:
    """`fitted` has the `prompts`, from the rows `taken`. `seen` are the rows of its trainings."""
    is_tuned = "trainable" in built.needs
    if prompts and (not is_tuned or len(taken) < len(rows.items)):
        known = [rows.items[at] for at in taken] if is_tuned else _shown_by(prompts, rows)
        units = sorted(rows.units([*seen, *known]))
        return _tested(
            [Fold(fitted, taken, _first_rows(units, 0))], rows, units, batch, refitted=False
        )
    folds = _refits(built, rows, seen, fitted.seed)
    return _tested(folds, rows, rows.units(seen), batch, refitted=True)


def _tested(
    folds: Iterable[Fold], rows: TaskRows, askable: list[list[int]], batch: int, refitted: bool
) -> HeldOutResults | None:
    results, asked = [], list[int]()
    for fitted, taken, held in folds:
        if own := held[: ENOUGH_ROWS - len(asked)]:
            results.append(FoldResult(taken, own, _predicted(fitted, rows.part(own).inputs, batch)))
            asked += own
    if not asked:
        return None
    labels, truth = rows.support.labels, rows.part(asked).labels
    sizes, offered = Counter(labels), Counter(labels[at] for at in chain(*askable))
    weights = np.array([sizes[label] / offered[label] for label in truth])
    return HeldOutResults(results, np.array(truth), weights / weights.sum(), refitted)


def _predicted(fitted: Fitted, inputs: list[Any], batch: int) -> Predictions:
    parts = [fitted.predict(inputs[at : at + batch]) for at in range(0, len(inputs), batch)]
    scores = [row for part in parts for row in part.scores or ()]
    labels = [label for part in parts for label in part.labels]
    return Predictions(labels, scores if len(scores) == len(labels) else None)


def _refits(built: Method, rows: TaskRows, seen: Sequence[Item], seed: int) -> Iterator[Fold]:
    """What tunes or prompts is fitted once. Each fit replaces the last in the backbone."""
    is_dear, count = bool({"trainable", PROMPTING} & set(built.needs)), 0
    for fold in islice(rows.folds(seen), 1 if is_dear else FOLDS):
        if held := _first_rows(fold, count):
            taken = rows.without(held)
            yield Fold(Fitted.fit(built, rows.part(taken), seed), taken, held)
            count += len(held)


def _first_rows(units: list[list[int]], already: int) -> list[int]:
    """Whole units, until there are enough rows."""
    held: list[int] = []
    for unit in units:
        if already + len(held) < ENOUGH_ROWS:
            held += unit
    return held


def from_the_study(choice: ChosenConfig, results: Path, utility: str) -> Expected | None:
    """None unless the episodes were hold-outs of the rows and classes that an export is for."""
    task = choice.plan.tasks[choice.task]
    draws = task.draws["test"]
    plain = task.pool.regime == "in_domain" and draws.track == "independent"
    if not (draws.sampling.natural and plain) or dropped_shifts(draws.shift):
        return None
    found = recommend(results, task=choice.task, metric=utility)
    own = next(
        c for c in found.candidates if (c.method, c.config) == (choice.method, choice.config)
    )
    return Expected(
        **own.utility.model_dump(),
        utility=utility,
        confidence=found.basis.confidence,
        source="study",
        sentences=[
            words.score_sentence(found, own),
            *on_classes(own.weak_classes, found.basis.classes or 0),
        ],
    )


def from_its_own_rows(
    tested: HeldOutResults, rows: TaskRows, choice: ChosenConfig, utility: str
) -> Expected:
    """As `recommend` would judge a study of one config and one episode."""
    analysis, key = choice.plan.study.analysis, (choice.method, choice.config)
    info = TaskInfo(family=rows.family, utility=utility, distinct_rows=len(rows.items))
    info.hold_outs, info.untested = True, rows.lone_share
    answers = TaskAnswers(info, [_as_trial(own, rows) for own in tested.results], tested.weights)
    for at, result in enumerate(tested.results):
        answers.add(key, at, result.given)
    claim = RowEvidence([answers]).claims([key], analysis.error_rate)[key]
    figure = Interval(value=claim.value, lo=claim.low, hi=claim.high)
    unseen = "were held out of a refit" if tested.refitted else "its prompt does not show"
    rests_on = f"{words.distinct_rows(len(answers.rows), len(set(answers.clusters)))} that {unseen}"
    return Expected(
        **figure.model_dump(),
        utility=utility,
        confidence=analysis.confidence,
        source="export",
        sentences=[
            words.expectation(f"{utility} on new rows", figure, analysis.confidence, rests_on),
            *on_classes(weak_classes(answers, key, analysis.error_rate), len(rows.classes)),
        ],
    )


def _as_trial(result: FoldResult, rows: TaskRows) -> AskedEpisode:
    items = [rows.items[at] for at in result.asked]
    return AskedEpisode(
        unit="",
        rows=[item.id for item in items],
        clusters=[str(item.unit) for item in items],
        truth=rows.part(result.asked).labels,
        support=Support([], [], rows.classes),
        classes=rows.classes,
        shown=rows.part(result.taken).labels,
    )
