"""Paired gaps between two methods, valid at every budget at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from carbonbench.stats.means import Mean
from carbonbench.stats.rules import weakest
from carbonbench.stats.scores import TOLERANCE, Score, step_average, within
from carbonbench.stats.sweeps import Sweep, percentile_interval

# A lead below this is rounding error.
NOISE = 1e-12


@dataclass(frozen=True)
class WinRange:
    """`winner` (1 for a, -1 for b) is surely better at budgets from `start` to below `end`."""

    winner: int
    start: float
    end: float


class Pair:
    """Two sweeps over the same episodes. A gap is a's score less b's."""

    def __init__(self, a: Sweep, b: Sweep) -> None:
        self.a, self.b = a, b
        self.claims = max(1, a.claims + b.claims + len(a.means) * len(b.means))
        self.guarantee = weakest([a.guarantee, b.guarantee])
        self._resampled = a.resampled or b.resampled
        self._curves: dict[tuple[int, float, float], tuple[np.ndarray, np.ndarray]] = {}

    def gap(self, score: Score) -> float:
        return _less(self.a.value(score), self.b.value(score))

    def interval(self, score: Score, error_rate: float) -> tuple[float, float]:
        return self._least(1, score, error_rate), 0.0 - self._least(-1, score, error_rate)

    def verdict(self, score: Score, error_rate: float) -> int:
        """1 if a is surely better, -1 if b is, and 0 if the interval does not exclude 0."""
        gap = self.gap(score)
        if gap == 0 or math.isnan(gap):
            return 0
        # An interval holds its estimate, so only one of its ends can exclude 0.
        sign = 1 if gap > 0 else -1
        if self._least(sign, score, error_rate) <= (0 if score.lower_wins else NOISE):
            return 0
        return -sign if score.lower_wins else sign

    def wins(self, error_rate: float) -> list[WinRange]:
        """The budget ranges of one cost on which either side is surely better, in order."""
        wins: list[WinRange] = []
        for sign in (1, -1):
            edges, leads = self._curve(sign, error_rate / self.claims, 0.0)
            for (start, end), lead in zip(pairwise([*edges, math.inf]), leads, strict=True):
                if lead <= NOISE:
                    continue
                joins = wins and (wins[-1].winner, wins[-1].end) == (sign, start)
                wins.append(WinRange(sign, wins.pop().start if joins else float(start), float(end)))
        return sorted(wins, key=lambda win: win.start)

    def sides(self, sign: int) -> tuple[Sweep, Sweep]:
        return (self.a, self.b) if sign > 0 else (self.b, self.a)

    def _least(self, sign: int, score: Score, error_rate: float) -> float:
        """The lower bound of `sign` times the gap."""
        first, second = self.sides(sign)
        if self._resampled:
            with np.errstate(invalid="ignore"):
                draws = first.replicates(score) - second.replicates(score)
            return percentile_interval(draws, sign * self.gap(score), error_rate)[0]
        each = error_rate / self.claims
        if score.metric == "acc_at_budget":
            return _lead(first, second, np.array(score.at), each, 0.0)
        if span := score.span:
            edges, leads = self._curve(sign, each, score.floor)
            average = step_average(edges, leads, span, log=score.metric == "auf_log")
            return float(average) / (1 - score.floor)
        least = _less(first.bounds(score, each)[0], second.bounds(score, each)[1])
        return -math.inf if math.isnan(least) else least

    def _curve(self, sign: int, each: float, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """The least lead as steps: it changes only where a config becomes affordable."""
        if (sign, each, floor) not in self._curves:
            first, second = self.sides(sign)
            costs = [*first.cost_bounds(False, each)[:, 0], *second.cost_bounds(True, each)[:, 0]]
            edges = np.array(sorted({0.0, *(cost for cost in costs if 0 < cost < math.inf)}))
            leads = [_lead(first, second, edge, each, floor) for edge in edges]
            self._curves[sign, each, floor] = edges, np.array(leads)
        return self._curves[sign, each, floor]


def crossings(wins: Sequence[WinRange]) -> list[tuple[WinRange, WinRange]]:
    """Successive wins of opposite sides: the frontiers surely cross between the two."""
    return [(before, after) for before, after in pairwise(wins) if before.winner != after.winner]


def _lead(first: Sweep, second: Sweep, budget: np.ndarray, each: float, floor: float) -> float:
    """The least by which `first` leads: over what `second` can possibly afford, the least of
    the best lower bound among what `first` can surely afford.

    None is the null config, which costs nothing and has the utility `floor`.
    """
    sure = _affordable(first, first.cost_bounds(False, each), budget)
    least = math.inf
    for rival in _affordable(second, second.cost_bounds(True, each), budget):
        best = -math.inf
        for own in sure:
            estimate = (own.value if own else floor) - (rival.value if rival else floor)
            # No bound exceeds its estimate, so most are never computed.
            if estimate > best:
                best = max(best, _least_difference(own, rival, each, floor))
            if best >= least:
                break
        least = min(least, best)
    return least


def _affordable(sweep: Sweep, costs: np.ndarray, budget: np.ndarray) -> list[Mean | None]:
    fits = within(costs, budget).all(axis=1).tolist()
    means = [mean for mean, fit in zip(sweep.means, fits, strict=True) if fit]
    return [*sorted(means, key=lambda mean: -mean.value), None]


def _least_difference(own: Mean | None, rival: Mean | None, each: float, floor: float) -> float:
    if own and rival:
        return own.minus(rival).lower(each)
    return (own.lower(each) if own else floor) - (rival.upper(each) if rival else floor)


def _less(a: float, b: float) -> float:
    """a - b, which is 0 for equal numbers however they were rounded, and NaN for inf - inf."""
    return 0.0 if math.isfinite(a) and math.isclose(a, b, rel_tol=TOLERANCE) else a - b
