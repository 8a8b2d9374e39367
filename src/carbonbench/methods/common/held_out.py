"""What any method predicts for examples of its support that it has not learned from."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from carbonbench.core.types import Predictions, Support
from carbonbench.episodes.holdout import units_by_class
from carbonbench.methods.base import Method
from carbonbench.methods.common.members import AdaptedMethod, Composite, begun
from carbonbench.methods.common.remembering import changes_backbone, remember
from carbonbench.methods.common.scope import Scope

FOLDS = 5


class Withheld(NamedTuple):
    rows: list[int]  # those of the support that can be held out
    predictions: Predictions  # checked, and one for each of `rows`
    nearness: np.ndarray | None = None  # in each refit's features, where those are its own


def held_out(
    method: Method,
    support: Support,
    seed: int,
    groups: Sequence[int] | None = None,
    with_nearness: bool = False,
) -> tuple[Any, Withheld]:
    """In place of `adapt`, on a copy of a method: its state, and the held-out predictions.

    Examples with one number in `groups` are left out together. Without a closed form, the method
    is refitted in folds, for which a frozen backbone embeds each input once.
    """
    family = method.context.family
    every = range(len(support.labels))
    units = units_by_class(family.groups(support), groups or every, family.label_sets)
    remember(method, by_input=True)
    if closed := in_closed_form(method, support, seed, groups):
        rows = sorted(chain(*units))
        return closed[0], Withheld(rows, closed[1].of(rows))
    rows, parts, near = list[int](), [], []
    for held in in_folds(units):
        own, given = refitted(method, support, seed, held)
        parts.append(given)
        rows += held
        if with_nearness and learns_features(own):
            scope = Scope.fit(own, part_of(support, sorted({*every} - {*held})))[0]
            near.append(scope.nearness(own, part_of(support, held).inputs))
    found = Withheld(rows, in_sequence(parts), np.concatenate(near) if near else None)
    return begun(method, support, seed).adapt(support, seed), found


def in_folds(units: Sequence[list[int]]) -> list[list[int]]:
    """The rows of each fold. Units come class by class, so each gets a share of every class."""
    return [fold for at in range(FOLDS) if (fold := sorted(chain(*units[at::FOLDS])))]


def refitted(
    method: Method, support: Support, seed: int, held: list[int]
) -> tuple[Method, Predictions]:
    """A copy that has learned from all other rows, and what it predicts for those `held`."""
    ledger = method.context._ledger
    trained = ledger.read().get(f"params_{ledger.open_phase}")
    rest = part_of(support, sorted({*range(len(support.labels))} - {*held}))
    own = AdaptedMethod.fit(method, rest, seed)
    given = own.predict(part_of(support, held).inputs, rest, seed)
    ledger.forget("params")  # The refit is thrown away.
    ledger.declare(params=trained)
    return own.method, given


def learns_features(method: Method) -> bool:
    """Then only a refit sees a row as it will a new one: a vocabulary has the row's n-grams."""
    if isinstance(method, Composite):
        return learns_features(method.judge())
    return changes_backbone(method) or hasattr(method.backbone, "embed_sparse")


def in_closed_form(
    method: Method, support: Support, seed: int, groups: Sequence[int] | None
) -> tuple[Any, Predictions] | None:
    if not isinstance(method, Composite) and learns_features(method):
        return None
    return begun(method, support, seed).adapt_leaving_out(support, seed, groups)


def part_of(support: Support, rows: Sequence[int]) -> Support:
    inputs, labels = ([side[at] for at in rows] for side in (support.inputs, support.labels))
    groups = support.groups and [support.groups[at] for at in rows]
    return replace(support, inputs=inputs, labels=labels, groups=groups)


def in_sequence(parts: Sequence[Predictions]) -> Predictions:
    """Checked predictions as one, with scores only if all have them."""
    scores = [row for part in parts for row in part.scores or ()]
    labels = [label for part in parts for label in part.labels]
    return Predictions(labels, scores if scores and len(scores) == len(labels) else None)


def top_scores(predictions: Predictions) -> np.ndarray:
    """Bare labels are all equally sure."""
    if predictions.scores is None:
        return np.zeros(len(predictions.labels))
    return np.array(list(map(max, predictions.scores)), float)
