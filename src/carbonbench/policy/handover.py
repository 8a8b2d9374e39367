"""When an early stage may answer a query, from what each stage made of rows that it had not seen.

A row is *harmed* if an early stage answers it wrongly, where the last stage would be right. The
share of harmed rows bounds the loss in accuracy.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from carbonbench.runtime.predict import Exit
from carbonbench.stats.thresholds import loosest_cut, rows_to_show

ERROR_RATE = 0.05  # the chance that the tolerance is exceeded after all
LEAST_SHARE = 0.1  # of the rows that reach a stage. One that answers fewer is dropped.
# Above this quantile of its margins, a stage's answers were as good as never out of scope.
VOUCHING = 1 / 3
# A stage that hands on to another early one saves less by an answer, so it must be this many times
# as sure. On dev rows, 3 let half as many reach the last stage as 1 did, and 5 gained no more.
STRICTER = 3.0
_FEWEST_SUREST = 10


class StageRecord(NamedTuple):
    """Of one stage, on the rows that all stages were asked about."""

    margins: np.ndarray  # of its best class over the next
    right: np.ndarray
    temperature: float  # which turns its scores into logits
    top: float  # the mean of its best scores

    @property
    def confidence(self) -> np.ndarray:
        """In the same unit for every stage. Within one, its order owes nothing to the labels."""
        return self.margins / self.temperature


def rows_needed(tolerance: float) -> int:
    return rows_to_show(tolerance, ERROR_RATE)


def independent_rows(groups: np.ndarray) -> int:
    """What the rows are worth if each group errs as one: Kish's effective size."""
    sizes = np.unique(groups, return_counts=True)[1]
    return int(len(groups) ** 2 // max((sizes**2).sum(), 1))


def is_hopeless(margins: np.ndarray, right: np.ndarray) -> bool:
    """Whether a stage errs on half of the fewest rows that it would have to answer."""
    count = math.ceil(LEAST_SHARE * len(margins))
    if count < _FEWEST_SUREST:
        return False
    return bool(right[margins >= np.sort(margins)[-count]].mean() <= 0.5)


def exits(
    early: Mapping[int, StageRecord], last: StageRecord, trials: int, tolerance: float
) -> dict[int, Exit]:
    """By place, for the stages that earn one. `trials` is what the rows are worth."""
    early = dict(early)
    while early:
        *before, final = early.values()
        ranked = [*(own._replace(temperature=STRICTER * own.temperature) for own in before), final]
        if (level := _loosest_level(ranked, last, trials, tolerance)) is None:
            return {}
        found = {
            place: _exit(early[place], last, _margin_at(level, own))
            for place, own in zip(early, ranked, strict=True)
        }
        waiting, shares = np.ones(len(last.right), bool), dict[int, float]()
        for place, own in early.items():
            sure = own.margins > found[place].margin
            shares[place] = sure[waiting].sum() / max(waiting.sum(), 1)
            waiting &= ~sure
        if shares[weakest := min(shares, key=shares.__getitem__)] >= LEAST_SHARE:
            return found
        del early[weakest]
    return {}


def _loosest_level(
    early: list[StageRecord], last: StageRecord, trials: int, tolerance: float
) -> float | None:
    """One level of confidence serves all stages, so that one sequence of tests covers them."""
    levels = np.unique(np.concatenate([[-1], *(own.confidence for own in early)]))[::-1]
    harmed, earlier = np.zeros(len(levels)), np.full(len(last.right), -np.inf)
    for own in early:
        # It answers a row at the levels below its own confidence, down to an earlier stage's.
        harms = ~own.right & last.right & (own.confidence > earlier)
        harmed += _above(own.confidence[harms], levels) - _above(earlier[harms], levels)
        earlier = np.maximum(earlier, own.confidence)
    errors = harmed * trials / len(last.right)
    cut = loosest_cut(errors, np.full(len(levels), trials), tolerance, ERROR_RATE)
    return None if cut is None else float(levels[cut])


def _above(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return len(values) - np.sort(values).searchsorted(levels, side="right")


def _margin_at(level: float, own: StageRecord) -> float:
    """Rounding must not let through the rows that lie at the level."""
    return float(own.margins[own.confidence <= level].max(initial=level * own.temperature))


def _exit(own: StageRecord, last: StageRecord, margin: float) -> Exit:
    scale = last.temperature / own.temperature
    vouching = max(margin, float(np.quantile(own.margins, VOUCHING)))
    return Exit(margin, vouching, scale, last.top - scale * own.top)
