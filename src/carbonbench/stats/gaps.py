"""Paired gaps between two methods, valid at every budget at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from carbonbench.stats.means import Mean, aligned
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
    """Two sweeps on one task. A gap is a's score less b's.

    Where a score is paired, any two configs meet on the episodes that both ran.
    """

    def __init__(self, a: Sweep, b: Sweep) -> None:
        self.a, self.b = a, b
        self.claims = max(1, a.claims + b.claims + len(a.means) * len(b.means))
        if not a.width:
            # With nothing to afford, a bound errs only against the other side's true best.
            self.claims = max(1, len(a.means), len(b.means))
        self._even = len({mean.sample for mean in (*a.means, *b.means)}) < 2
        self._gaps: dict[Score, float] = {}
        self.guarantee = weakest([a.guarantee, b.guarantee])
        self._resampled = a.resampled or b.resampled
        self._curves: dict[tuple[int, float, float], tuple[np.ndarray, np.ndarray]] = {}

    def gap(self, score: Score) -> float:
        if self._even or not score.paired:
            return _less(self.a.value(score), self.b.value(score))
        if score not in self._gaps:
            gap = self._shared_gap(score)
            self._gaps[score] = 0.0 if abs(gap) <= NOISE else gap
        return self._gaps[score]

    def episodes(self, score: Score) -> int:
        """Those that all the configs behind the gap ran."""
        sides = self.sides(1)
        every = [mean for side in sides for mean in side.means]
        if not self._even:
            shares = np.concatenate([score.shares(side.costs, side.utilities) for side in sides])
            every = aligned([every[index] for index in np.flatnonzero(shares)] or every)
        return every[0].size if every else 0

    def interval(self, score: Score, error_rate: float) -> tuple[float, float]:
        low, high = self._least(1, score, error_rate), 0.0 - self._least(-1, score, error_rate)
        gap = math.nan if self._even else self.gap(score)
        return float(np.fmin(low, gap)), float(np.fmax(high, gap))

    def verdict(self, score: Score, error_rate: float) -> int:
        """1 if a is surely better, -1 if b is, and 0 if the interval does not exclude 0."""
        if self.margin(score, error_rate) <= 0:
            return 0
        return 1 if (self.gap(score) > 0) != score.lower_wins else -1

    def margin(self, score: Score, error_rate: float) -> float:
        """By how much the interval clears 0, which is above 0 exactly where there is a verdict."""
        gap = self.gap(score)
        if gap == 0 or math.isnan(gap):
            return -math.inf
        # An interval holds its estimate, so only one of its ends can exclude 0.
        least = self._least(1 if gap > 0 else -1, score, error_rate)
        return least - (0 if score.lower_wins else NOISE)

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

    def both_fit_from(self, win: WinRange) -> float | None:
        """Where in the range the loser too has a config within the budget, if anywhere."""
        start = max(win.start, float(self.sides(win.winner)[1].costs.min(initial=math.inf)))
        return start if start < win.end else None

    def sides(self, sign: int) -> tuple[Sweep, Sweep]:
        return (self.a, self.b) if sign > 0 else (self.b, self.a)

    def _shared_gap(self, score: Score) -> float:
        """At each budget, between the configs that the two sides would choose there."""

        def lead(budget: np.ndarray) -> float:
            own, rival = (_affordable(side, side.costs, budget)[0] for side in self.sides(1))
            own, rival = (m if m and m.value >= score.floor else None for m in (own, rival))
            return _estimate(own, rival, score.floor)

        if not (span := score.span):
            return lead(np.array(score.at))
        edges = np.unique([0.0, *self.a.costs[:, 0], *self.b.costs[:, 0]])
        leads = np.array([lead(edge) for edge in edges])
        return float(step_average(edges, leads, span, score.metric == "auf_log")) / (
            1 - score.floor
        )

    def _least(self, sign: int, score: Score, error_rate: float) -> float:
        """The lower bound of `sign` times the gap."""
        first, second = self.sides(sign)
        if self._resampled:
            with np.errstate(invalid="ignore"):
                draws = first.replicates(score) - second.replicates(score)
            return percentile_interval(draws, sign * self.gap(score), error_rate)[0]
        each = error_rate / self.claims
        if score.paired and score.at_a_budget:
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
        best = -1.0  # all that is known of configs that share no episode
        for own in sure:
            # No bound exceeds its estimate, so most are never computed.
            if _estimate(own, rival, floor) > best:
                best = max(best, _least_difference(own, rival, each, floor))
            if best >= least:
                break
        least = min(least, best)
    return least


def _affordable(sweep: Sweep, costs: np.ndarray, budget: np.ndarray) -> list[Mean | None]:
    fits = within(costs, budget).all(axis=1).tolist()
    means = [mean for mean, fit in zip(sweep.means, fits, strict=True) if fit]
    null = [None] if sweep.width or not means else []
    return [*sorted(means, key=lambda mean: -mean.value), *null]


def _estimate(own: Mean | None, rival: Mean | None, floor: float) -> float:
    if own and rival:
        return own.lead_over(rival)
    return (own.value if own else floor) - (rival.value if rival else floor)


def _least_difference(own: Mean | None, rival: Mean | None, each: float, floor: float) -> float:
    if own and rival:
        return own.minus(rival).lower(each)
    return (own.lower(each) if own else floor) - (rival.upper(each) if rival else floor)


def _less(a: float, b: float) -> float:
    """a - b, which is 0 for equal numbers however they were rounded, and NaN for inf - inf."""
    return 0.0 if math.isfinite(a) and math.isclose(a, b, rel_tol=TOLERANCE) else a - b
