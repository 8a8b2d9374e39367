"""A cascade: each stage answers the queries that it is sure of, and hands the rest on.

Its thresholds come from fixed-sequence tests, as in Learn then Test (Angelopoulos et al., 2021).
"""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from carbonbench.backbones.stand_in import input_keys
from carbonbench.core.settings import Settings
from carbonbench.core.types import CALIBRATED_ON, Predictions, Queries, Support
from carbonbench.episodes.dev import Dev
from carbonbench.episodes.holdout import units_by_class
from carbonbench.methods.base import DevUse, KnobValues, Method, Obstacle, Situation
from carbonbench.methods.common.held_out import in_folds, learns_features
from carbonbench.methods.common.members import AdaptedMethod, Composite
from carbonbench.methods.common.probabilities import scores_of
from carbonbench.methods.common.rehearsing import (
    Rehearsal,
    is_dear,
    is_hosted,
    record_in_part,
    record_of,
)
from carbonbench.methods.common.remembering import remember
from carbonbench.methods.common.route import Route, RouteStage
from carbonbench.policy import handover
from carbonbench.policy.handover import StageRecord
from carbonbench.runtime.predict import Exit, margins

DEV_EPISODES, DEV_ROWS = 200, 2000  # the most
# It refits for no more folds once its rows are this many times the fewest that would do.
ENOUGH = 4
# A dear last stage is asked about this many of the surest mistakes, for each that is tolerated.
SUSPECTS = 4


class _Evidence(NamedTuple):
    early: dict[int, StageRecord]  # by place, less the hopeless ones
    last: StageRecord | None  # None where no early stage is left
    rows: int  # what they are worth


class Cascade(Composite[Route]):
    version = 1
    needs_classes = True
    member_knob = "stages"
    main_knob = "tolerance"

    class Knobs(Settings):
        stages: Annotated[list[str], Field(min_length=2)]
        """Other entries of the study, from the cheapest to the dearest. There is a config for each
        combination of their configs."""
        tolerance: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.01
        """The most that it may lose in accuracy against its last stage, at 95% confidence. Showing
        that takes about 3 / `tolerance` rows, and with fewer the last stage answers everything."""

        @field_validator("stages")
        @classmethod
        def _distinct(cls, stages: list[str]) -> list[str]:
            if len(set(stages)) < len(stages):
                raise ValueError("A stage is listed twice. List each once.")
            return stages

    _dev: _Evidence | None = None

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
        if not situation.family.labels_are_classes:
            return "it weighs one class a query against the next best", "its last stage alone"
        if hosted := next(filter(None, (own.hosted for own in situation.members[:-1])), None):
            return f"'{hosted}' gives no scores to tell its sure answers by", "it as the last stage"
        return None

    @classmethod
    def params_vary(cls, situation: Situation) -> bool:
        """It may drop a stage."""
        return True

    @classmethod
    def dev_use(cls, knobs: Any) -> DevUse:
        return DevUse(episodes=DEV_EPISODES, ignores=("tolerance",), rehearses=True)

    def prepare(self, dev: Dev) -> dict[str, Any]:
        """What the stages make of dev episodes. No row is asked about twice."""
        *early, last = stages = list(map(copy.copy, self.members))
        for stage in stages:
            remember(stage, by_input=True)
        parts: list[list[tuple[Predictions, int]]] = [[] for _ in stages]
        truth, asked, met, ways = list[int](), list[int](), set[bytes](), 2
        for index in range(dev.episodes):
            support, queries = dev.episode(index)
            keys = {key: at for at, key in enumerate(input_keys(queries.inputs) or [])}
            if not (new := [at for key, at in keys.items() if key not in met]):
                continue
            met.update(keys)
            inputs, labels = ([side[at] for at in new] for side in (queries.inputs, queries.labels))
            seed, ways, wrong = dev.seed + index, len(support.classes), np.zeros(len(new), bool)
            for stage, own in zip(early, parts, strict=False):
                given = AdaptedMethod.fit(stage, support, seed).predict(inputs, support, seed)
                own.append((given, ways))
                wrong |= np.array(given.labels) != labels
            wanted = np.flatnonzero(wrong | (not is_dear(last))).tolist()
            if wanted and not is_hosted(last):
                adapted = AdaptedMethod.fit(last, support, seed)
                parts[-1].append(
                    (adapted.predict([inputs[i] for i in wanted], support, seed), ways)
                )
                asked += [len(truth) + at for at in wanted]
            truth += labels
            if len(truth) >= DEV_ROWS:
                break
        records = [record_of(own, truth) for own in parts[:-1]]
        is_whole = len(asked) == len(truth)
        records.append(
            record_of(parts[-1], truth)
            if is_whole
            else record_in_part(parts[-1], asked, truth, ways)
        )
        return {"stages": [own._asdict() for own in records]}

    def load_artefact(self, artefact: dict[str, Any]) -> None:
        *early, last = (StageRecord(**own) for own in artefact["stages"])
        self._dev = _Evidence(dict(enumerate(early)), last, len(last.right))
        self._dev_exits = self._exits(self._dev)

    def adapt(self, support: Support, seed: int) -> Route:
        return self._adapt(_Rehearsals(self, support, seed, support.groups))

    def adapt_leaving_out(
        self, support: Support, seed: int, groups: Sequence[int] | None = None
    ) -> tuple[Route, Predictions] | None:
        """Each stage's held-out predictions, along the route that they helped to choose."""
        if any(map(is_dear, self.members)) or learns_features(self.members[-1]):
            return None
        fit = _Rehearsals(self, support, seed, groups or support.groups)
        if not fit.folds:
            return None
        route = self._adapt(fit, every_fold=True)
        rows = list(chain(*fit.folds))
        given = route.follow(len(rows), lambda own, at: fit.stages[own.place].on(fit.folds).of(at))
        places = np.zeros(len(support.labels), int)  # No caller reads a row that is not held out.
        places[rows] = range(len(rows))
        return route, given.of(places.tolist())

    def evaluate(self, queries: Queries, state: Route, seed: int) -> Predictions:
        given = state.predict(queries.inputs, seed)
        return replace(given, artefacts={**(given.artefacts or {}), CALIBRATED_ON: state.rows})

    def judge(self) -> Method:
        return self._route.stages[self._route.judge].adapted.method

    def vouches(self, inputs: Sequence[Any]) -> np.ndarray:
        return self._route.vouches(inputs, self._seed)

    def _adapt(self, fit: "_Rehearsals", every_fold: bool = False) -> Route:
        if self._dev and self._dev.rows > len(fit.support.labels):
            found, exits = self._dev, self._dev_exits
        else:
            exits = self._exits(found := fit.evidence(self.knobs.tolerance))
        stages, waiting = [], np.ones(len(found.last.right) if found.last else 1, bool)
        for place, own in (exits | {len(self.members) - 1: Exit()}).items():
            answered = waiting & (
                found.early[place].margins > own.margin if place in exits else True
            )
            waiting = waiting & ~answered
            if every_fold:
                fit.stages[place].on(fit.folds)
            stages.append(RouteStage(place, fit.stages[place].adapted(), own, answered.mean()))
        self._route, self._seed = Route(stages, fit.support, found.rows), fit.seed
        return self._route

    def _exits(self, found: _Evidence) -> dict[int, Exit]:
        if not found.last:
            return {}
        return handover.exits(found.early, found.last, found.rows, self.knobs.tolerance)


class _Rehearsals:
    """A cascade's stages on one support."""

    def __init__(
        self, cascade: Cascade, support: Support, seed: int, groups: Sequence[int]
    ) -> None:
        self.support, self.seed = replace(support, groups=[]), seed
        self._groups, self._last = list(groups or range(len(support.labels))), cascade.members[-1]
        self.stages = [Rehearsal(own, self.support, seed, self._groups) for own in cascade.members]
        units = units_by_class(support.labels, self._groups)
        if cascade.trained_on:
            keys = input_keys(support.inputs) or []
            units = [own for own in units if cascade.trained_on.isdisjoint(keys[at] for at in own)]
        self.folds = in_folds(units)

    def evidence(self, tolerance: float) -> _Evidence:
        """The last stage is left alone until an early one has shown promise."""
        needed, ways = handover.rows_needed(tolerance), len(self.support.classes)
        folds = self.folds
        for count, rows in enumerate(accumulate(self.folds), 1):
            if self._worth(rows) >= ENOUGH * needed:
                folds = self.folds[:count]
                break
        rows = list(chain(*folds))
        if (worth := self._worth(rows)) < needed:
            return _Evidence({}, None, worth)
        truth = [self.support.labels[at] for at in rows]
        early = {
            place: record_of([(stage.on(folds), ways)], truth)
            for place, stage in enumerate(self.stages[:-1])
            if not self._is_hopeless(stage, folds, truth)
        }
        if not early:
            return _Evidence({}, None, worth)
        if not is_dear(self._last):
            return _Evidence(early, record_of([(self.stages[-1].on(folds), ways)], truth), worth)
        most = min(SUSPECTS * math.ceil(tolerance * len(rows)), len(rows) // 10)
        asked = [] if is_hosted(self._last) else self._suspects(early, rows, most)
        parts = [(self._without([rows[at] for at in asked]), ways)] if asked else []
        return _Evidence(early, record_in_part(parts, asked, truth, ways), worth)

    def _worth(self, rows: list[int]) -> int:
        return handover.independent_rows(np.array(self._groups)[rows])

    def _is_hopeless(self, stage: Rehearsal, folds: list[list[int]], truth: list[int]) -> bool:
        """Fold by fold, so that a useless stage is seldom fitted twice."""
        for count in range(1, len(folds)):
            given = stage.on(folds[:count])
            right = np.array(given.labels) == truth[: len(given.labels)]
            if handover.is_hopeless(margins(scores_of(given, len(self.support.classes))), right):
                return True
        return False

    def _suspects(self, early: dict[int, StageRecord], rows: list[int], most: int) -> list[int]:
        """Places in `rows` of the early stages' surest mistakes. Each class keeps a group."""
        labels, groups = self.support.labels, self._groups
        sureness = np.max([np.where(own.right, -1, own.confidence) for own in early.values()], 0)
        spare, found = Counter(label for label, _ in set(zip(labels, groups, strict=True))), []
        for at in np.argsort(-sureness, kind="stable")[:most].tolist():
            if sureness[at] >= 0 and spare[labels[rows[at]]] > 1:
                spare[labels[rows[at]]] -= 1
                found.append(at)
        return found

    def _without(self, rows: list[int]) -> Predictions:
        """What the last stage predicts for these rows, after one fit without their groups."""
        groups = {self._groups[at] for at in rows}
        related = [at for at, own in enumerate(self._groups) if own in groups and at not in rows]
        return self.stages[-1].without(rows + related).of(range(len(rows)))
