"""One method's configs on one set of costs, and the intervals of its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from carbonbench.stats.means import Mean, Quantile
from carbonbench.stats.rules import weakest
from carbonbench.stats.scores import Score


@dataclass(frozen=True)
class Corner:
    costs: np.ndarray  # (configs, costs)
    utilities: np.ndarray  # (configs,)


class Sweep:
    """`costs` holds `width` means for each config. With a `quantile`, it stands for utility."""

    def __init__(
        self,
        utilities: Sequence[Mean],
        costs: Sequence[Sequence[Mean]],
        width: int = 1,
        quantile: float | None = None,
    ) -> None:
        self.means, self.cost_means, self.width = list(utilities), list(costs), width
        self.estimates: Sequence[Mean | Quantile] = (
            self.means if quantile is None else [Quantile(mean, quantile) for mean in self.means]
        )
        self.utilities = np.array([estimate.value for estimate in self.estimates])
        self.costs = self._table([[cost.value for cost in row] for row in costs])
        every_cost = [cost for row in costs for cost in row]
        # The random quantities that a claim about this sweep rests on.
        self.claims = len(self.means) + sum(cost.random for cost in every_cost)
        self.guarantee = weakest(part.guarantee for part in [*self.estimates, *every_cost])
        self.bootstrap = quantile is None and any(m.rule.kind == "bootstrap" for m in self.means)
        self._corners: dict[tuple[bool, float], Corner] = {}
        self._cost_bounds: dict[tuple[bool, float], np.ndarray] = {}
        self._values: dict[tuple[Score, bool | None, float], float] = {}
        self._replicates: dict[Score, np.ndarray] = {}

    def _table(self, rows: list[list[float]]) -> np.ndarray:
        return np.array(rows, dtype=float).reshape(len(rows), self.width)

    def cost_bounds(self, optimistic: bool, each: float) -> np.ndarray:
        """`each` is the error rate of every single mean."""
        if (optimistic, each) not in self._cost_bounds:
            bound = Mean.lower if optimistic else Mean.upper
            rows = [[bound(cost, each) for cost in row] for row in self.cost_means]
            self._cost_bounds[optimistic, each] = self._table(rows)
        return self._cost_bounds[optimistic, each]

    def cost_leeway(self, optimistic: bool) -> np.ndarray:
        """The part of the margin of `cost_bounds` that more episodes would not shrink."""
        ends = [[cost.rule.leeway[not optimistic] for cost in row] for row in self.cost_means]
        return self._table(ends)

    def corner(self, optimistic: bool, each: float) -> Corner:
        if (optimistic, each) not in self._corners:
            bounds = [u.upper(each) if optimistic else u.lower(each) for u in self.estimates]
            corner = Corner(self.cost_bounds(optimistic, each), np.array(bounds))
            self._corners[optimistic, each] = corner
        return self._corners[optimistic, each]

    def band(self, error_rate: float) -> tuple[Corner, Corner]:
        """The pessimistic and optimistic configs, which enclose the frontier at every budget."""
        each = error_rate / max(1, self.claims)
        return self.corner(False, each), self.corner(True, each)

    def value(self, score: Score, optimistic: bool | None = None, each: float = 0.0) -> float:
        """The score of the estimates, or of one corner of their simultaneous bounds."""
        if (score, optimistic, each) not in self._values:
            at = self if optimistic is None else self.corner(optimistic, each)
            self._values[score, optimistic, each] = float(score.of(at.costs, at.utilities))
        return self._values[score, optimistic, each]

    def bounds(self, score: Score, each: float) -> tuple[float, float]:
        worst, best = self.value(score, False, each), self.value(score, True, each)
        return (best, worst) if score.lower_wins else (worst, best)

    def interval(self, score: Score, error_rate: float) -> tuple[float, float]:
        if self.resampled:
            return percentile_interval(self.replicates(score), self.value(score), error_rate)
        return self.bounds(score, error_rate / max(1, self.claims))

    @property
    def resampled(self) -> bool:
        """One episode resamples only to itself, which would pass for certainty."""
        return self.bootstrap and self.episodes > 1

    @property
    def episodes(self) -> int:
        return min((mean.size for mean in self.means), default=0)

    def replicates(self, score: Score) -> np.ndarray:
        """The score under the paired episode bootstrap."""
        if not self.means:
            return np.array([self.value(score)])
        if score not in self._replicates:
            self._replicates[score] = score.of(self._resampled.costs, self._resampled.utilities)
        return self._replicates[score]

    @cached_property
    def _resampled(self) -> Corner:
        costs = np.array([[cost.replicates for cost in row] for row in self.cost_means])
        utilities = np.array([mean.replicates for mean in self.means]).T
        costs = costs.reshape(len(self.means), self.width, len(utilities))
        return Corner(np.moveaxis(costs, -1, 0), utilities)


def percentile_interval(draws: np.ndarray, value: float, error_rate: float) -> tuple[float, float]:
    """Widened to hold `value`. A draw of inf - inf counts against both ends."""
    tail = int(error_rate / 2 * len(draws))
    low = np.sort(np.where(np.isnan(draws), -np.inf, draws))[tail]
    high = np.sort(np.where(np.isnan(draws), np.inf, draws))[-1 - tail]
    return float(np.fmin(low, value)), float(np.fmax(high, value))
