"""An export's one pass over rows that a fit has not seen, on which all its calibration rests."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from carbonbench.core.types import Predictions
from carbonbench.data.items import Item
from carbonbench.deploy.fitted import Fitted
from carbonbench.deploy.rows import TaskRows
from carbonbench.families.base import PROMPTING
from carbonbench.families.open_set import is_out_of_scope
from carbonbench.families.prompts import Prompt
from carbonbench.methods.base import Method
from carbonbench.methods.common.held_out import in_closed_form, in_sequence, learns_features
from carbonbench.methods.common.remembering import remember
from carbonbench.methods.common.scope import Scope

# The most rows that are asked: where each runs a model anew, after refits, and in closed form.
FEW_ROWS, MANY_ROWS, MOST_ROWS = 400, 2000, 5000
# A smaller fit gives lower scores, and so a laxer threshold: five folds kept 96% for 95%.
CHEAP_FOLDS = 10


class FoldResult(NamedTuple):
    taken: Sequence[int]  # the rows that were fitted
    asked: list[int]
    given: Predictions
    nearness: np.ndarray


@dataclass(frozen=True)
class HeldOutResults:
    rows: TaskRows
    results: list[FoldResult]
    askable: list[list[int]]  # the units from which those rows were taken
    refitted: bool  # or else the exported fit itself was asked

    @cached_property
    def asked(self) -> list[int]:
        return [at for own in self.results for at in own.asked]

    @cached_property
    def truth(self) -> list[Any]:
        return self.rows.part(self.asked).labels

    @cached_property
    def given(self) -> Predictions:
        return in_sequence([own.given for own in self.results])

    @cached_property
    def groups(self) -> np.ndarray:
        return np.array([self.rows.items[at].unit for at in self.asked])

    @cached_property
    def weights(self) -> np.ndarray:
        """They sum to 1, and restore each class's share where some of its rows were not askable."""
        strata = self.rows.strata
        sizes, offered = Counter(strata), Counter(strata[at] for at in chain(*self.askable))
        weights = np.array([sizes[strata[at]] / offered[strata[at]] for at in self.asked])
        return weights / weights.sum()


@dataclass(frozen=True)
class FullFit:
    """A method as it was built, and its fit on the rows `taken`, which its backbone still holds."""

    built: Method
    fitted: Fitted
    rows: TaskRows
    taken: Sequence[int]
    prompts: Sequence[Prompt]  # those of the fit
    seen: Sequence[Item]  # the rows of its trainings
    batch: int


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
        return _first_rows(next(rows.folds(seen), []), FEW_ROWS)
    return []


def ask(fit: FullFit, many: bool = False) -> tuple[Scope, HeldOutResults | None]:
    """With `many`, it spends more for more rows. The backbone is left with another fit."""
    rows, built, method = fit.rows, copy.copy(fit.built), copy.copy(fit.fitted.method)
    remember(built, by_input=True)
    method.backbone = built.backbone
    scope, nearness = scope_of(method, rows, rows.without([]))
    is_tuned, dear_rows = "trainable" in built.needs, MANY_ROWS if many else FEW_ROWS
    if fit.prompts and (not is_tuned or len(fit.taken) < len(rows.items)):
        taken = [rows.items[at] for at in fit.taken]
        units = sorted(
            rows.units([*fit.seen, *(taken if is_tuned else _shown_by(fit.prompts, rows))])
        )
        if not (held := _first_rows(units, dear_rows)):
            return scope, None
        given = predicted(fit.fitted, rows.part(held).inputs, fit.batch)
        result = FoldResult(fit.taken, held, given, nearness[held])
        return scope, HeldOutResults(rows, [result], units, refitted=False)
    if not (units := rows.units(fit.seen)):
        return scope, None
    seed, groups = fit.fitted.seed, [item.unit for item in rows.items]
    if closed := in_closed_form(copy.copy(built), rows.support, seed, groups):
        held = _first_rows(sorted(units), len(groups) if many else MOST_ROWS)
        results = [FoldResult(fit.taken, held, closed[1].of(held), nearness[held])]
    else:
        results = list(_refits(built, fit, nearness, dear_rows))
    return scope, HeldOutResults(rows, results, units, refitted=True)


def predicted(fitted: Fitted, inputs: list[Any], batch: int) -> Predictions:
    parts = (inputs[at : at + batch] for at in range(0, len(inputs), batch))
    return in_sequence(list(map(fitted.predict, parts)))


def scope_of(method: Method, rows: TaskRows, taken: Sequence[int]) -> tuple[Scope, np.ndarray]:
    """Of the rows that are in scope. With the nearness of each row of the table, if it is one."""
    inside = [at for at in taken if not is_out_of_scope(rows.items[at].label)]
    scope, own = Scope.fit(method, rows.part(inside), [rows.items[at].unit for at in inside])
    nearness = np.zeros(len(rows.items))
    nearness[inside] = own
    if outside := sorted({*taken} - {*inside}):
        nearness[outside] = scope.nearness(method, rows.part(outside).inputs)
    return scope, nearness


def _refits(
    built: Method, fit: FullFit, nearness: np.ndarray, dear_rows: int
) -> Iterator[FoldResult]:
    """What tunes or prompts is fitted once. Each fit replaces the last in the backbone."""
    rows, is_dear = fit.rows, bool({"trainable", PROMPTING} & set(built.needs))
    wanted = dear_rows if is_dear else MANY_ROWS
    for fold in islice(rows.folds(fit.seen), 1) if is_dear else rows.folds(fit.seen, CHEAP_FOLDS):
        if held := _first_rows(fold, wanted):
            taken, inputs = rows.without(held), rows.part(held).inputs
            fitted, near = Fitted.fit(built, rows.part(taken), fit.fitted.seed), nearness[held]
            if learns_features(fitted.method):
                near = scope_of(fitted.method, rows, taken)[0].nearness(fitted.method, inputs)
            yield FoldResult(taken, held, predicted(fitted, inputs, fit.batch), near)
            wanted -= len(held)


def _first_rows(units: list[list[int]], wanted: int) -> list[int]:
    """Whole units, until there are enough rows."""
    held: list[int] = []
    for unit in units:
        if len(held) < wanted:
            held += unit
    return held
