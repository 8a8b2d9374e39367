"""A gate and its rivals: each tuned on dev, and followed on test without running a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from carbonbench.analysis.gates.estimates import Estimator, PolicyMeans, SplitSum
from carbonbench.analysis.gates.runs import GateRuns, Price
from carbonbench.analysis.reading.log import Log
from carbonbench.policy import calibration
from carbonbench.policy.calibration import Calibrator, FixedCalibrator
from carbonbench.policy.frozen import FrozenGate
from carbonbench.policy.gated import GatedTrials
from carbonbench.policy.oracles import oracle, split_half_oracle
from carbonbench.policy.regression import RegressionCalibrator
from carbonbench.policy.rules import Rule, fails, fitted_by, read_by, taken_by
from carbonbench.policy.settings import Aim, Gate
from carbonbench.policy.trials import Outcome
from carbonbench.results.columns import HALVES
from carbonbench.stats.means import Mean, weighted_sum
from carbonbench.stats.settings import Analysis

Kind = Literal["fixed", "gate", "oracle"]
ORACLE, SPLIT_HALF = "oracle", "split-half oracle"
# By whether an action retrieves, and whether it tunes.
MODES = {
    (False, False): "support only",
    (True, False): "retrieval",
    (False, True): "tuning",
    (True, True): "hybrid",
}


@dataclass(frozen=True, eq=False)
class Policy:
    """On test. An oracle has no rule; where nothing is within a budget, neither has the rest."""

    name: str
    kind: Kind
    rule: Rule | None = None
    outcome: Outcome | None = None
    estimate: PolicyMeans | None = None
    spent: np.ndarray | None = None  # by `Estimator.spread`
    reference: bool = False


class GateReplay:
    def __init__(
        self,
        name: str,
        log: Log,
        dev: GateRuns,
        test: GateRuns,
        analysis: Analysis,
        price: Price | None = None,
        raced: bool = False,
    ) -> None:
        """A `price` stands in for the gate's own cost."""
        self.name, self.log, self.dev, self.test, self.analysis = name, log, dev, test, analysis
        self.planned, settings, self.raced = dev.gate, dev.gate.settings, raced
        self.price = price = price or Price.of(log.frame, settings.cost, analysis)
        self.usual = price.usual(log.frame)
        # An episode that was not metered is charged each action's usual cost.
        self.filled = filled = price.filled(self.usual)
        self.members, self.actions = dev.gate.members, list(range(len(dev.gate.actions)))
        self.estimator = Estimator(test, analysis, raced, test.priced(price))
        tried = dev.trials(filled)
        self.gated, self._usual = test.trials(filled), test.trials(self.usual)
        self.on_dev, self.plain = tried.plain, self.gated.plain
        self._fixed = FixedCalibrator(self.on_dev, self.actions)
        gated = _calibrator(settings, tried, self.actions)
        self.gate = {
            aim: self.following(name, "gate", gated.rule_for(aim)) for aim in settings.aims
        }
        self.best_fixed = {
            aim: self.following("best fixed", "fixed", self._fixed.rule_for(aim))
            for aim in settings.aims
        }
        # On fewer episodes, where a reference did not run all of these.
        self.with_references: GateReplay | None = None

    @property
    def corrected_rate(self) -> float:
        """The error rate of each of the gate's gaps, so that all hold together (Bonferroni)."""
        return self.analysis.error_rate / len(self.gate)

    def scores_read(self, rule: Rule) -> list[int]:
        return read_by(rule, len(self.planned.scores))

    def at_price(self, price: Price) -> "GateReplay":
        return GateReplay(
            self.name, self.log, self.dev, self.test, self.analysis, price, self.raced
        )

    def add_references(self, dev: GateRuns, test: GateRuns) -> None:
        """They meet the same best fixed policy, on the episodes that they ran."""
        other = GateReplay(self.name, self.log, dev, test, self.analysis, self.price, self.raced)
        for aim, best in self.best_fixed.items():
            other.best_fixed[aim] = other.following(best.name, best.kind, best.rule)
        self.with_references = other

    @cached_property
    def tunes(self) -> np.ndarray:
        """For each member. A plug-in that notes no rank is known by its backward passes."""
        passes = np.nan_to_num(self.dev.of_actions("backward_passes"))
        return self.on_dev.mean(self.on_dev.rank + passes) > 0

    @cached_property
    def retrieves(self) -> np.ndarray:
        return self.on_dev.mean(self.on_dev.retrieved) > 0

    def frozen(self) -> FrozenGate:
        actions = zip(self.planned.actions, self.tunes.tolist(), strict=False)
        return FrozenGate(
            name=self.name,
            kind=self.planned.settings.kind,
            cost=self.planned.settings.cost,
            scores=self.planned.scores,
            actions=[action.model_copy(update={"tunes": tunes}) for action, tunes in actions],
            rules={aim.label: policy.rule for aim, policy in self.gate.items() if policy.rule},
        )

    @cached_property
    def _fixed_groups(self) -> dict[str, list[int]]:
        """The members of each fixed policy: those of one method that spend in the same way."""
        modes = [MODES[bool(r), bool(t)] for r, t in zip(self.retrieves, self.tunes, strict=True)]
        ways = list(zip((member.name for member in self.members), modes, strict=True))
        groups: dict[str, list[int]] = {}
        for index, (method, mode) in enumerate(ways):
            has_others = any(m == method and other != mode for m, other in ways)
            groups.setdefault(f"{method} ({mode})" if has_others else method, []).append(index)
        return groups

    def fixed(self, aim: Aim) -> Iterator[Policy]:
        """The best of them on dev is `best_fixed` itself, which may mix two groups."""
        best, listed = self.best_fixed[aim], False
        for name, own in self._fixed_groups.items():
            if best.rule and set(taken_by(best.rule)) <= set(own):
                listed = True
                yield replace(best, name=name)
            else:
                rule = FixedCalibrator(self.on_dev, own).rule_for(aim)
                policy = self.following(name, "fixed", rule)
                yield replace(policy, reference=own[0] not in self.actions)
        if best.rule and not listed:
            yield replace(best, name="fixed mixture")

    def oracles(self, aim: Aim) -> Iterator[Policy]:
        actions = self._fixed.open_to(aim)
        yield self._oracle(ORACLE, oracle(self.plain, actions, aim), actions)
        first, second = (replace(self.plain, loss=self.test.loss(half)) for half in HALVES)
        queries = self.test.of_actions("n_queries")[:, 0]
        if np.isfinite(first.loss + second.loss + queries[:, None]).all():
            outcome = split_half_oracle((first, second), queries // 2 / queries, actions, aim)
            yield self._oracle(SPLIT_HALF, outcome, actions)

    def gap(self, aim: Aim, policy: Policy, rival: Policy) -> Mean | None:
        if policy.estimate is None or rival.estimate is None:
            return None
        own, other = (taken_by(side.rule) if side.rule else [] for side in (policy, rival))
        same = len(own) == 1 and own == other
        if policy.kind == "gate" and policy.rule and policy.outcome and rival.outcome:
            is_free = rival.kind == "fixed" and not self.scores_read(policy.rule)
            if is_free and np.array_equal(policy.outcome.shares, rival.outcome.shares):
                return policy.estimate.minus(rival.estimate, True).loss  # It is that very policy.
            same = same and not fails(policy.rule, self.test.evidence).any()
        return self.objective(aim, policy.estimate.minus(rival.estimate, same))

    def objective(self, aim: Aim, estimate: PolicyMeans) -> Mean:
        """By one rule along the whole sweep of lambda, whichever actions each value takes."""
        if aim.kind != "lambda" or not any(self.planned.settings.lambdas):
            return estimate.loss
        widest, loss, charged = self._any_policy, estimate.loss, estimate.charged
        whole = weighted_sum([loss, charged], [1.0, aim.lam]) if aim.lam else loss
        if estimate.surplus and (widest.has_surplus or estimate.has_surplus):
            return SplitSum(whole, estimate.surplus, aim.lam, 0.5, widest.cost.guarantee)
        if any(map(self.estimator.is_bounded_apart, (widest.charged, charged))):
            return SplitSum(loss, charged, aim.lam, 0.5, "approximate")
        return whole

    @cached_property
    def _any_policy(self) -> PolicyMeans:
        """Those of a gate which may take every action."""
        gated, usual = self.gated.reading_all(), self._usual.reading_all()
        cheapest = gated.taking(gated.cost[:, self.actions].argmin(axis=1))
        return self.estimator.of_policy(cheapest, gated.cost, usual.cost, self.actions)

    def following(self, name: str, kind: Kind, rule: Rule | None) -> Policy:
        if rule is None:
            return Policy(name, kind)
        outcome = (self.gated if kind == "gate" else self.plain).following(rule)
        return self._with_means(Policy(name, kind, rule), outcome, taken_by(rule))

    def _oracle(self, name: str, outcome: Outcome | None, actions: Sequence[int]) -> Policy:
        policy = Policy(name, "oracle")
        return self._with_means(policy, outcome, actions) if outcome else policy

    def _with_means(self, policy: Policy, outcome: Outcome, actions: Sequence[int]) -> Policy:
        rule = policy.rule if policy.kind == "gate" else None
        options, usual = (
            own.under(rule).cost_with(fitted_by(rule)) if rule else own.plain.cost
            for own in (self.gated, self._usual)
        )
        estimate = self.estimator.of_policy(outcome, options, usual, actions)
        spent = self.estimator.spread(outcome.cost, (outcome.shares * usual).sum(axis=1))
        return replace(policy, outcome=outcome, estimate=estimate, spent=spent)


def _calibrator(gate: Gate, dev: GatedTrials, actions: Sequence[int]) -> Calibrator:
    if gate.kind == "regression":
        return RegressionCalibrator(dev, actions)
    if gate.variance is not None:
        return calibration.PacBayesCalibrator(dev.reading_all(), actions, gate.variance)
    if gate.kind == "analytic":
        return calibration.AnalyticCalibrator(dev.reading_all(), actions)
    return calibration.ThresholdCalibrator(dev.reading_all(), actions)
