"""What a cascade's stages make of rows that they have not seen, as cheaply as each allows."""

import copy
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from carbonbench.core.types import Predictions, Support
from carbonbench.families.base import PROMPTING
from carbonbench.methods.base import Method
from carbonbench.methods.common.held_out import in_closed_form, in_sequence, refitted
from carbonbench.methods.common.members import AdaptedMethod
from carbonbench.methods.common.probabilities import fit_temperature, scores_of
from carbonbench.methods.common.remembering import changes_backbone, remember
from carbonbench.policy.handover import StageRecord
from carbonbench.runtime.predict import margins

_BARE_ODDS = 9  # of a label that comes without scores


def is_hosted(stage: Method) -> bool:
    spec = getattr(stage.backbone, "spec", None)
    return bool(spec and spec.service)


def is_dear(stage: Method) -> bool:
    """Whether each fit, or each answer, runs a model anew."""
    return bool({"trainable", PROMPTING} & {*stage.needs}) or changes_backbone(stage)


class Rehearsal:
    """One stage on one support. A frozen backbone embeds each input once for all its fits."""

    def __init__(self, stage: Method, support: Support, seed: int, groups: Sequence[int]) -> None:
        self._stage, self._own = stage, copy.copy(stage)
        self._support, self._seed, self._groups = support, seed, groups
        self._by_fold: dict[int, Predictions] = {}
        remember(self._own, by_input=True)

    def on(self, folds: Sequence[list[int]]) -> Predictions:
        """For the rows of the folds in turn, each by a fit without its fold, or its group."""
        if self._closed:
            return self._closed[1].of(list(chain(*folds)))
        for fold in (fold for fold in folds if fold[0] not in self._by_fold):
            self._by_fold[fold[0]] = self.without(fold)
        return in_sequence([self._by_fold[fold[0]] for fold in folds])

    def without(self, rows: list[int]) -> Predictions:
        return refitted(self._own, self._support, self._seed, rows)[1]

    def adapted(self) -> AdaptedMethod:
        """On the whole support. It comes last, since a backbone holds only one fit."""
        closed = vars(self).get("_closed")
        found = closed[0] if closed else AdaptedMethod.fit(self._own, self._support, self._seed)
        found.method.backbone = self._stage.backbone
        return found

    @cached_property
    def _closed(self) -> tuple[AdaptedMethod, Predictions] | None:
        own = copy.copy(self._own)
        found = in_closed_form(own, self._support, self._seed, self._groups)
        return found and (AdaptedMethod(own, found[0]), found[1])


def record_of(parts: Iterable[tuple[Predictions, int]], truth: Sequence[int]) -> StageRecord:
    """Each part comes with its number of classes."""
    scores, right = _scored(parts, truth)
    temperature = fit_temperature(scores, np.array(truth))
    return StageRecord(margins(scores), right, temperature, float(scores.max(axis=1).mean()))


def record_in_part(
    parts: Sequence[tuple[Predictions, int]], asked: Sequence[int], truth: Sequence[int], ways: int
) -> StageRecord:
    """Of a last stage that was `asked` about some rows only, and so counts as right on the rest.

    That can only overstate the harm. What tunes or prompts gives logits, if it gives scores.
    """
    right, temperature, top = np.ones(len(truth), bool), 1 / math.log(_BARE_ODDS * (ways - 1)), 1.0
    if asked:
        scores, right[asked] = _scored(parts, [truth[at] for at in asked])
        if all(given.scores for given, _ in parts):
            temperature, top = 1.0, float(scores.max(axis=1).mean())
    return StageRecord(np.zeros(len(truth)), right, temperature, top)


def _scored(
    parts: Iterable[tuple[Predictions, int]], truth: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    parts = list(parts)
    most, labels = max(ways for _, ways in parts), chain(*(given.labels for given, _ in parts))
    rows = (
        np.pad(scores_of(given, ways), [(0, 0), (0, most - ways)], constant_values=-np.inf)
        for given, ways in parts
    )
    return np.vstack(list(rows)), np.array([a == b for a, b in zip(labels, truth, strict=True)])
