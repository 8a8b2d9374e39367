"""A policy's means on a mixture of tasks. The episode index is the unit, as tasks share draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from carbonbench.analysis.gates.runs import GateRuns
from carbonbench.analysis.reading.columns import is_energy, is_timed, may_be_exact
from carbonbench.analysis.reading.disturbance import leeway, moves_of
from carbonbench.stats.means import Mean, weighted_sum
from carbonbench.stats.outlook import GROWTH
from carbonbench.stats.planning import Spread, expected_margin
from carbonbench.stats.rules import Rule, cost_rule, utility_rule, weakest
from carbonbench.stats.scores import TOLERANCE
from carbonbench.stats.settings import Analysis, CostSettings
from carbonbench.stats.units import PooledUnits


@dataclass(frozen=True)
class PolicyMeans:
    loss: Mean
    cost: Mean

    def minus(self, other: "PolicyMeans", same_predictions: bool = False) -> "PolicyMeans":
        """Two policies that always take the same action differ only in cost."""
        loss = self.loss.minus(other.loss)
        if same_predictions:
            loss = Mean(loss.values, replace(loss.rule, kind="exact", low=0.0, high=0.0))
        return PolicyMeans(loss, self.cost.minus(other.cost))


class SplitObjective(Mean):
    """Loss + lambda x a cost that only has a t interval, each bounded at half the error rate.

    A t interval of the sum would be several times narrower than that of the loss at lambda 0, and
    too narrow where two policies differ in few episodes.
    """

    def __init__(self, estimate: PolicyMeans, lam: float) -> None:
        self.loss, self.cost, self.lam = estimate.loss, estimate.cost, lam
        whole = weighted_sum([self.loss, self.cost], [1.0, lam]) if lam else self.loss
        super().__init__(whole.values, whole.rule, whole.shards, whole.blocks, whole.value)

    @property
    def guarantee(self) -> str:
        return weakest([self.loss.guarantee, "approximate"])

    def lower(self, error_rate: float) -> float:
        return self.loss.lower(error_rate / 2) + self._priced(self.cost.lower(error_rate / 2))

    def upper(self, error_rate: float) -> float:
        return self.loss.upper(error_rate / 2) + self._priced(self.cost.upper(error_rate / 2))

    def _priced(self, cost: float) -> float:
        return self.lam * cost if self.lam else 0.0  # the bound may be infinite


class Estimator:
    def __init__(self, runs: GateRuns, analysis: Analysis) -> None:
        self._runs, self._analysis, self._cost = runs, analysis, runs.gate.settings.cost
        numbers, weights = np.unique(runs.task), list(runs.gate.weights.values())
        self._rows = [np.flatnonzero(runs.task == number) for number in numbers]
        self._weights = [weights[number] for number in numbers]
        units = runs.units
        self._pooling = PooledUnits.of(
            [units[rows].tolist() for rows in self._rows], analysis.interval == "anytime"
        )
        places = runs.paid_for
        self._exact = may_be_exact(self._cost, analysis, runs.frame).to_numpy()[places]
        self._moves = moves_of(runs.frame, self._cost, analysis)[places]
        self._shards = [self._numbered(places[rows, 0], "shard") for rows in self._rows]
        self._blocks = [self._coarsest_blocks(places[rows]) for rows in self._rows]

    @property
    def units(self) -> int:
        return self._pooling.size

    def share(self, values: np.ndarray) -> Mean:
        """Of a quantity in [0, 1]."""
        rule = utility_rule(self._analysis)
        means = [Mean(values[rows], rule, value=self._value(values, rows)) for rows in self._rows]
        return self._pooling.mean(means, self._weights)

    def cost(self, values: np.ndarray, options: np.ndarray, actions: Sequence[int]) -> Mean:
        """`options` holds each action's cost, and the policy takes only these `actions`."""
        means = []
        for rows, shards, blocks in zip(self._rows, self._shards, self._blocks, strict=True):
            exact = bool(self._exact[rows][:, [*actions, -1]].all())
            rule = self._cost_rule(values[rows], options[rows][:, actions], exact)
            # As far as the most disturbed of its actions, with the score.
            moves = self._moves[rows][:, actions] + self._moves[rows][:, [-1]]
            rule = replace(rule, leeway=leeway(moves))
            means.append(Mean(values[rows], rule, shards, blocks, self._value(values, rows)))
        return self._pooling.mean(means, self._weights)

    def is_bounded_apart(self, cost: Mean) -> bool:
        """Whether a sum with this cost in it could not have the loss's kind of interval."""
        return cost.rule.timed or (cost.rule.kind == "t" and self._analysis.interval != "t")

    def _cost_rule(self, values: np.ndarray, options: np.ndarray, exact: bool) -> Rule:
        """A choice among exact costs is bounded by the least and the greatest of them."""
        analysis, timed = self._analysis, is_timed(self._cost, self._analysis)
        if exact and (np.ptp(options, axis=0) <= 2 * TOLERANCE * np.abs(options[0])).all():
            low, high = float(options.min()), float(options.max())
            rule = replace(utility_rule(analysis), timed=timed, low=low, high=high)
            rule = replace(rule, variance_proxy=(high - low) ** 2 / 4)
            return rule if high - low > 2 * TOLERANCE * high else replace(rule, kind="exact")
        settings = analysis.costs.get(self._cost, CostSettings())
        return cost_rule(values, analysis, settings, False, timed)

    def _value(self, values: np.ndarray, rows: np.ndarray) -> float:
        # A constant's mean is that constant, with no rounding to carry it over a budget.
        first = values[rows[0]]
        return float(first + np.average(values[rows] - first, weights=self._runs.weights[rows]))

    def _numbered(self, places: np.ndarray, *columns: str) -> np.ndarray | None:
        frame = self._runs.frame
        if columns[-1] not in frame or frame[columns[-1]].iloc[places].isna().any():
            return None
        own: pd.DataFrame = frame.filter(columns).iloc[places]
        return own.groupby(list(own.columns), dropna=False).ngroup().to_numpy()

    def _coarsest_blocks(self, places: np.ndarray) -> np.ndarray | None:
        """Of apportioned energy, in the member that has the fewest, which errs towards width."""
        if not is_energy(self._cost):
            return None
        found = (self._numbered(own, "shard", "run", "energy_block") for own in places.T)
        return min((blocks for blocks in found if blocks is not None), key=max, default=None)


def approximate_interval(gap: Mean, error_rate: float) -> tuple[float, float]:
    """The paired t interval."""
    rule = replace(gap.rule, kind="t")
    return Mean(gap.values, rule, gap.shards, gap.blocks, gap.value).interval(error_rate)


def units_to_decide(gap: Mean, error_rate: float) -> float:
    """If the estimates stayed as they are."""
    if gap.value == 0 or len(gap.values) < 2:
        return math.inf
    sizes, side = len(gap.values) * GROWTH, np.sign(gap.value)
    if isinstance(gap, SplitObjective):
        low, high = gap.cost.interval(error_rate / 2)
        margins = _margins(gap.loss, side, sizes, error_rate / 2)
        margins += gap.lam * (high - low) / 2 / np.sqrt(GROWTH)
    else:
        margins = _margins(gap, side, sizes, error_rate)
    decided = margins < abs(gap.value)
    return float(f"{sizes[decided.argmax()]:.2g}") if decided.any() else math.inf


def _margins(mean: Mean, side: float, sizes: np.ndarray, error_rate: float) -> np.ndarray:
    """From a mean to the bound that faces 0, for a gap on this `side` of it."""
    if not mean.random:
        return np.zeros(len(sizes))
    rule = mean.rule if side > 0 else replace(mean.rule, low=-mean.rule.high, high=-mean.rule.low)
    spread = Spread(side * mean.value, float(mean.values.std(ddof=1)))
    return expected_margin(sizes, rule, spread, error_rate)
