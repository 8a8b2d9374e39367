"""The score `gain`: each action's own loss on examples of the support that it has not learned from.

How much better one action will do than another is the difference of two of these.
"""

import copy
from collections import Counter
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from carbonbench.backbones.kinds import FITTED
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.errors import UserError
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.episodes.holdout import units_by_class
from carbonbench.families.base import FEATURES, Family
from carbonbench.methods.base import KnobValues, Method, Obstacle, Situation
from carbonbench.methods.common.closed_form import ClosedFormMethod
from carbonbench.methods.common.held_out import FOLDS, in_sequence, part_of
from carbonbench.methods.common.knobs import as_json
from carbonbench.methods.common.members import AdaptedMethod, begun
from carbonbench.methods.common.own_arithmetic import replaced_steps
from carbonbench.methods.common.remembering import changes_backbone, remember

VERSION = 1  # Raise it when the same action would get another score, or other costs.
# The parts of the proxy cost that every refit pays again.
_PER_FIT = ("retrieved", "pool", "demonstrations", "steps")


class FirstPass(NamedTuple):
    support: Support
    seed: int
    action: Method  # a copy, whose backbone remembers the first pass


class GainScore(Method[Any, FirstPass]):
    """Stands in for an action, as a job of its own. What it predicts is the trivial guess.

    As in a `ScoreJob`, `adapt` is only the pass that others may share, and `evaluate` the rest.
    That includes the action's own fit, which a gate therefore does not make again.
    """

    answers_queries = False

    def __init__(self, action: Method) -> None:
        self.action, self.knobs, self.context = action, action.knobs, action.context
        self.backbone = action.backbone
        self.model_free = action.model_free  # type: ignore[misc]

    def setup(self) -> None:
        action = self.action
        action.setup()
        knobs = as_json(self.knobs) if action.Knobs else vars(self.knobs)
        spec = self.backbone.spec if self.backbone is not None else None
        self._first_pass = first_pass(type(action), knobs, spec, self.context.family)

    def load_artefact(self, artefact: Any) -> None:
        self.action.load_artefact(artefact)

    def adapt(self, support: Support, seed: int) -> FirstPass:
        action = copy.copy(self.action)
        action.backbone = self.backbone
        remember(action, by_input=True)
        if self._first_pass:
            unit = self._first_pass["normalise"]
            self.context.family.features(action.backbone, support.inputs, unit)
        return FirstPass(support, seed, action)

    def measure(self, state: FirstPass) -> tuple[float, AdaptedMethod]:
        support, seed, action = state
        # With n-grams the closed form keeps each row's own in the vocabulary. Dev absorbs the bias.
        closed = None if changes_backbone(action) else action.adapt_leaving_out(support, seed)
        fitted, predicted, labels = (*closed, support.labels) if closed else self._in_folds(state)
        value = estimated_loss(self.context.family, support, labels, predicted)
        self.context.note(shift_score=value)
        action.backbone = self.action.backbone
        return value, AdaptedMethod(action, fitted)

    def evaluate(self, queries: Queries, state: FirstPass, seed: int) -> Predictions:
        family, support = self.context.family, state.support
        record = {"shift_score": self.measure(state)[0]}
        return family.predict(family.guess(support)(queries.inputs), support, queries, record)

    def _in_folds(self, state: FirstPass) -> tuple[Any, Predictions, list[Any]]:
        """The action's state, and its predictions for the rows left out, with their labels."""
        (support, seed, action), context = state, self.context
        family, every, spent = context.family, range(len(support.labels)), Counter[str]()
        rows = [row for [row] in units_by_class(family.groups(support), every, family.label_sets)]
        if not rows:
            cause = "No class has two examples, so `gain` has none to leave out."
            raise UserError(cause, "Use more shots, or another score.")

        def fitted(own: Method, known: Support) -> Any:
            spent.update({part: context.noted(part) or 0.0 for part in _PER_FIT})
            context.note(**dict.fromkeys(_PER_FIT, 0))
            return begun(own, known, seed).adapt(known, seed)

        parts, labels = [], []
        for held in filter(None, (rows[at::FOLDS] for at in range(FOLDS))):
            own, rest = copy.copy(action), part_of(support, sorted({*every} - {*held}))
            queries = Queries([support.inputs[at] for at in held])
            returned = own.evaluate(queries, fitted(own, rest), seed)
            parts.append(family.check(returned, rest, queries))
            labels += [support.labels[at] for at in held]
        whole = fitted(action, support)
        context.note(**{part: spent[part] + (context.noted(part) or 0.0) for part in _PER_FIT})
        return whole, in_sequence(parts), labels


def estimated_loss(
    family: Family, support: Support, labels: list[Any], predicted: Predictions
) -> float:
    """With one class a row, the share of wrong answers if its margins were normally distributed.

    On a few rows that varies far less than the count of mistakes, and has no scale of its own.
    """
    if family.labels_are_classes and predicted.scores is not None:
        wrongness = np.array(family.suspicion(np.array(predicted.scores), labels))
        if np.isfinite(wrongness).all() and (spread := wrongness.std()) > 0:
            return NormalDist().cdf(wrongness.mean() / spread)
    return 1 - family.utility(family.default_utility, support, labels, predicted)


def first_pass(
    action: type[Method], knobs: KnobValues, backbone: BackboneSpec | None, family: Family
) -> KnobValues | None:
    """The action's own pass for features, if all its refits can use that."""
    if backbone is None or backbone.kind in FITTED or family.per_word or action.tunes:
        return None
    return (action.first_pass(knobs) or {}).get(FEATURES)


def obstacle(
    action: type[Method], knobs: KnobValues, situation: Situation, hosted: bool
) -> Obstacle:
    family, sampling = situation.family, situation.sampling
    if not (family.classifies or family.has_range):
        return "it is for classes and for numbers", "another score"
    if hosted:
        return "each refit would send its own requests to the hosted model", "`of` without it"
    shots = max(sampling.shot_range) if sampling.natural else min(sampling.shot_range)
    if not shots:
        return "without shots there is no example to score it on", "more shots"
    closed_form = issubclass(action, ClosedFormMethod) and not replaced_steps(action)
    if shots < 2 and not (closed_form and family.classifies and not knobs["self_training"]):
        return "with one shot it has no example to leave out", "more shots, or `of` without it"
    return None
