"""A gate and its rivals: each tuned on dev, and followed on test without running a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from carbonbench.analysis.gates.estimates import Estimator, PolicyMeans, SplitObjective
from carbonbench.analysis.gates.runs import GateRuns, Price
from carbonbench.analysis.reading.log import Log
from carbonbench.policy.calibration import FixedCalibrator, gate_calibrator
from carbonbench.policy.frozen import FrozenGate
from carbonbench.policy.oracles import oracle, split_half_oracle
from carbonbench.policy.rules import Rule, fitted_by, taken_by
from carbonbench.policy.settings import Aim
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
    ) -> None:
        """A `price` stands in for the gate's own cost."""
        self.name, self.log, self.dev, self.test, self.analysis = name, log, dev, test, analysis
        self.planned, settings = dev.gate, dev.gate.settings
        self.price = price = price or Price.of(log.frame, settings.cost, analysis)
        self.members, self.actions = dev.gate.members, list(range(len(dev.gate.actions)))
        self.estimator, self.on_dev = Estimator(test, analysis), dev.trials(price)
        self.plain, self.gated = test.trials(price), test.gated_trials(price)
        self._fixed = FixedCalibrator(self.on_dev, self.actions)
        gated = gate_calibrator(settings, dev.gated_trials(price), self.actions)
        self.gate = {
            aim: self._following(name, "gate", gated.rule_for(aim)) for aim in settings.aims
        }
        self.best_fixed = {
            aim: self._following("best fixed", "fixed", self._fixed.rule_for(aim))
            for aim in settings.aims
        }

    def at_price(self, price: Price) -> "GateReplay":
        return GateReplay(self.name, self.log, self.dev, self.test, self.analysis, price)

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
            score=self.planned.score,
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
                policy = self._following(name, "fixed", rule)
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
        same = len(own) == 1 and own == other and not self.test.unscored.any()
        return self.objective(aim, policy.estimate.minus(rival.estimate, same))

    def objective(self, aim: Aim, estimate: PolicyMeans) -> Mean:
        """By one rule along the whole sweep of lambda, whichever actions each value takes."""
        if aim.kind != "lambda" or not any(self.planned.settings.lambdas):
            return estimate.loss
        if any(map(self.estimator.is_bounded_apart, (self._any_cost, estimate.cost))):
            return SplitObjective(estimate, aim.lam)
        parts = [estimate.loss, estimate.cost]
        return weighted_sum(parts, [1.0, aim.lam]) if aim.lam else estimate.loss

    @cached_property
    def _any_cost(self) -> Mean:
        """That of a gate which may take every action."""
        options = self.gated.cost
        return self.estimator.cost(options[:, self.actions].min(axis=1), options, self.actions)

    def _following(self, name: str, kind: Kind, rule: Rule | None) -> Policy:
        if rule is None:
            return Policy(name, kind)
        trials = self.gated if kind == "gate" else self.plain
        outcome, options = trials.following(rule), trials.cost_with(fitted_by(rule))
        return Policy(name, kind, rule, outcome, self._means(outcome, options, taken_by(rule)))

    def _oracle(self, name: str, outcome: Outcome | None, actions: Sequence[int]) -> Policy:
        means = self._means(outcome, self.plain.cost, actions) if outcome else None
        return Policy(name, "oracle", None, outcome, means)

    def _means(self, outcome: Outcome, options: np.ndarray, actions: Sequence[int]) -> PolicyMeans:
        cost = self.estimator.cost(outcome.cost, options, actions)
        return PolicyMeans(self.estimator.share(outcome.loss), cost)
