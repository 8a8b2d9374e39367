"""A policy's means on a mixture of tasks. The episode index is the unit, as tasks share draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from carbonbench.analysis.gates.runs import GateRuns
from carbonbench.analysis.reading.columns import is_energy, is_timed, may_be_exact
from carbonbench.analysis.reading.disturbance import leeway, moves_of
from carbonbench.policy.trials import Outcome
from carbonbench.stats.means import Mean, weighted_sum
from carbonbench.stats.outlook import GROWTH
from carbonbench.stats.planning import Spread, expected_margin
from carbonbench.stats.rules import GUARANTEES, Rule, cost_rule, rule_of_sum, utility_rule, weakest
from carbonbench.stats.scores import TOLERANCE
from carbonbench.stats.settings import Analysis, CostSettings
from carbonbench.stats.units import PooledUnits


@dataclass(frozen=True)
class PolicyMeans:
    """`charged` is a cost that every episode has.

    Where only some were metered, it is the usual cost of the action taken, and `surplus` is what
    those cost beyond that. This is the difference estimator: every episode's choice counts, and
    the sum has no bias, even if the dearer episodes are the ones that take some action.
    """

    loss: Mean
    charged: Mean
    surplus: Mean | None = None
    least: float = -math.inf  # that the cost can be

    @property
    def has_surplus(self) -> bool:
        return self.surplus is not None and bool(self.surplus.random or self.surplus.value)

    @cached_property
    def cost(self) -> Mean:
        if self.surplus is None or not self.has_surplus:
            return self.charged
        found = SplitSum(self.charged, self.surplus, 1.0, 0.5 if self.charged.random else 1.0)
        found.rule = replace(found.rule, low=self.least)
        return found

    def minus(self, other: "PolicyMeans", same_predictions: bool = False) -> "PolicyMeans":
        """Two policies that always take the same action differ only in cost."""
        loss = self.loss.minus(other.loss)
        if same_predictions:
            loss = Mean(loss.values, replace(loss.rule, kind="exact", low=0.0, high=0.0))
        surplus = self.surplus and other.surplus and self.surplus.minus(other.surplus)
        return PolicyMeans(loss, self.charged.minus(other.charged), surplus)


class SplitSum(Mean):
    """`first` + `weight` x `second`, each bounded by its own rule at a `share` of the error rate.

    It serves where the second is known on fewer episodes, or has only a t interval. One of the sum
    would be several times narrower than that of a loss alone, and too narrow where two policies
    differ in few episodes. The guarantee is no better than `at_best`.
    """

    def __init__(
        self, first: Mean, second: Mean, weight: float, share: float, at_best: str = GUARANTEES[0]
    ) -> None:
        self.first, self.second, self.weight, self.share = first, second, weight, share
        self._at_best, value = at_best, first.value + weight * second.value
        rule = rule_of_sum([first.rule, second.rule], [1.0, weight]) if weight else first.rule
        super().__init__(first.values, rule, value=value)

    @property
    def guarantee(self) -> str:
        return weakest([self.first.guarantee, self.second.guarantee, self._at_best])

    @property
    def on_the_same_units(self) -> bool:
        return len(self.first.values) == len(self.second.values)

    def lower(self, error_rate: float) -> float:
        rate = error_rate * self.share
        return max(self.first.lower(rate) + self._weighted(self.second.lower(rate)), self.rule.low)

    def upper(self, error_rate: float) -> float:
        rate = error_rate * self.share
        return self.first.upper(rate) + self._weighted(self.second.upper(rate))

    def _weighted(self, bound: float) -> float:
        return self.weight * bound if self.weight else 0.0  # the bound may be infinite


class Estimator:
    def __init__(
        self, runs: GateRuns, analysis: Analysis, raced: bool, priced: np.ndarray | None = None
    ) -> None:
        """`priced` marks the rows that have a cost, by default all."""
        self._runs, self._analysis, self._cost = runs, analysis, runs.gate.settings.cost
        self._raced, self.priced = (
            raced,
            np.ones(len(runs.task), bool) if priced is None else priced,
        )
        self._on_priced = None
        if not self.priced.all():
            self._on_priced = Estimator(runs.where(self.priced), analysis, raced)
        numbers, weights = np.unique(runs.task), list(runs.gate.weights.values())
        self._rows = [np.flatnonzero(runs.task == number) for number in numbers]
        self._weights = [weights[number] for number in numbers]
        units = runs.units
        self._pooling = PooledUnits.of(
            [units[rows].tolist() for rows in self._rows], analysis.interval == "anytime", raced
        )
        places = runs.paid_for
        self._scores = list(range(runs.places.shape[1], places.shape[1]))  # among those columns
        self._exact = may_be_exact(self._cost, analysis, runs.frame).to_numpy()[places]
        self._moves = moves_of(runs.frame, self._cost, analysis)[places]
        self._shards = [self._numbered(places[rows, 0], "shard") for rows in self._rows]
        self._blocks = [self._coarsest_blocks(places[rows]) for rows in self._rows]

    @property
    def units(self) -> int:
        return self._pooling.size

    @property
    def priced_weights(self) -> np.ndarray:
        return (self._on_priced or self)._runs.weights

    def share(self, values: np.ndarray) -> Mean:
        """Of a quantity in [0, 1]."""
        rule = utility_rule(self._analysis, self._raced)
        means = [Mean(values[rows], rule, value=self._value(values, rows)) for rows in self._rows]
        return self._pooling.mean(means, self._weights)

    def of_policy(
        self, outcome: Outcome, options: np.ndarray, usual: np.ndarray, actions: Sequence[int]
    ) -> PolicyMeans:
        """`options` holds each action's cost, and `usual` its mean on dev. The policy takes only
        these `actions`."""
        loss, part, kept = self.share(outcome.loss), self._on_priced, self.priced
        if part is None:
            return PolicyMeans(loss, self._measured(outcome.cost, options, actions))
        if all(self._is_exact(rows, options, actions) for rows in self._rows):
            none = part._choice(np.zeros(kept.sum()), np.zeros((kept.sum(), 1)))
            return PolicyMeans(loss, self._measured(outcome.cost, options, actions), none)
        charged, among = (outcome.shares * usual).sum(axis=1), usual[:, actions]
        measured = part._measured(outcome.cost[kept], options[kept], actions)
        surplus = measured.minus(part._choice(charged[kept], among[kept]))
        return PolicyMeans(loss, self._choice(charged, among), surplus, measured.rule.low)

    def spread(self, costs: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """One value a row, whose weighted mean is the cost that `of_policy` finds."""
        if self._on_priced is None:
            return costs
        found, kept = usual.copy(), self.priced
        found[kept] += (costs - usual)[kept] * self.priced_weights / self._runs.weights[kept]
        return found

    def is_bounded_apart(self, cost: Mean) -> bool:
        """Whether a sum with this cost in it could not have the loss's kind of interval."""
        return cost.rule.timed or (cost.rule.kind == "t" and self._analysis.interval != "t")

    def _measured(self, values: np.ndarray, options: np.ndarray, actions: Sequence[int]) -> Mean:
        analysis, means = self._analysis, []
        timed, settings = is_timed(self._cost, analysis), analysis.costs.get(self._cost)
        for rows, shards, blocks in zip(self._rows, self._shards, self._blocks, strict=True):
            if self._is_exact(rows, options, actions):
                rule = replace(self._among(options[rows][:, actions]), timed=timed)
            else:
                own = settings or CostSettings()
                rule = cost_rule(values[rows], analysis, own, False, timed, self._raced)
            # As far as the most disturbed of its actions, with the scores.
            moves = self._moves[rows]
            moves = moves[:, actions] + moves[:, self._scores].sum(axis=1, keepdims=True)
            rule = replace(rule, leeway=leeway(moves))
            means.append(Mean(values[rows], rule, shards, blocks, self._value(values, rows)))
        return self._pooling.mean(means, self._weights)

    def _choice(self, values: np.ndarray, options: np.ndarray) -> Mean:
        """Of costs that were fixed beforehand, so that only the choice among them is random."""
        means = [
            Mean(values[rows], self._among(options[rows]), value=self._value(values, rows))
            for rows in self._rows
        ]
        return self._pooling.mean(means, self._weights)

    def _is_exact(self, rows: np.ndarray, options: np.ndarray, actions: Sequence[int]) -> bool:
        own = options[rows][:, actions]
        constant = np.ptp(own, axis=0) <= 2 * TOLERANCE * np.abs(own[0])
        return bool(self._exact[rows][:, [*actions, *self._scores]].all() and constant.all())

    def _among(self, options: np.ndarray) -> Rule:
        """A choice among fixed costs is bounded by the least and the greatest of them."""
        low, high = float(options.min()), float(options.max())
        rule = utility_rule(self._analysis, self._raced)
        rule = replace(rule, low=low, high=high, variance_proxy=(high - low) ** 2 / 4)
        return rule if high - low > 2 * TOLERANCE * abs(high) else replace(rule, kind="exact")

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
    """The paired t interval. Those of parts on different units add up, however they depend."""
    if isinstance(gap, SplitSum):
        if not gap.weight:
            gap = gap.first
        elif gap.on_the_same_units:
            gap = weighted_sum([gap.first, gap.second], [1.0, gap.weight])
        else:
            own, other = (approximate_interval(m, error_rate) for m in (gap.first, gap.second))
            return own[0] + gap.weight * other[0], own[1] + gap.weight * other[1]
    rule = replace(gap.rule, kind="t")
    return Mean(gap.values, rule, gap.shards, gap.blocks, gap.value).interval(error_rate)


def units_to_decide(gap: Mean, error_rate: float) -> float:
    """If the estimates stayed as they are."""
    if gap.value == 0 or len(gap.values) < 2:
        return math.inf
    sizes, side = len(gap.values) * GROWTH, np.sign(gap.value)
    if isinstance(gap, SplitSum):
        low, high = gap.second.interval(error_rate * gap.share)
        margins = _margins(gap.first, side, sizes, error_rate * gap.share)
        # Further episodes are not metered, once some are not.
        growth = GROWTH if gap.on_the_same_units else 1.0
        margins += gap.weight * (high - low) / 2 / np.sqrt(growth) if gap.weight else 0.0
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
