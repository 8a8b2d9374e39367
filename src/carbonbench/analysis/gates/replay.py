"""A gate and its rivals: each tuned on dev, and followed on test without running a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from carbonbench.analysis.gates.estimates import Estimate, Estimator, SplitObjective
from carbonbench.analysis.gates.sheet import Price, Sheet
from carbonbench.policy.calibration import FixedCalibrator, gate_calibrator
from carbonbench.policy.frozen import FrozenGate, Member
from carbonbench.policy.oracles import oracle, split_half_oracle
from carbonbench.policy.rules import Rule, fitted_by, taken_by
from carbonbench.policy.settings import Aim
from carbonbench.policy.trials import Outcome, Trials
from carbonbench.results.log_rows import HALVES
from carbonbench.stats.means import Mean, weighted_sum
from carbonbench.stats.settings import Analysis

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
    kind: str
    rule: Rule | None = None
    outcome: Outcome | None = None
    estimate: Estimate | None = None
    reference: bool = False


class Replay:
    def __init__(
        self, name: str, dev: Sheet, test: Sheet, price: Price, estimator: Estimator
    ) -> None:
        self.name, self.dev, self.test, self.price = name, dev, test, price
        self.planned, self.estimator = dev.gate, estimator
        self.members = [*dev.gate.actions, *dev.gate.references]
        self.actions = list(range(len(dev.gate.actions)))
        self.aims = dev.gate.settings.aims
        self.on_dev, self.plain, self.gated = (
            dev.trials(price),
            test.trials(price),
            test.gated_trials(price),
        )
        self._gate = gate_calibrator(dev.gate.settings, dev.gated_trials(price), self.actions)
        self._fixed = FixedCalibrator(self.on_dev, self.actions)
        self.gate = {aim: self._gate_for(aim) for aim in self.aims}
        self.best_fixed = {
            aim: self._following("best fixed", "fixed", self._fixed.rule_for(aim), self.plain)
            for aim in self.aims
        }

    @classmethod
    def of(cls, name: str, dev: Sheet, test: Sheet, analysis: Analysis) -> "Replay":
        price = Price.of(dev.frame, dev.gate.settings.cost, analysis)
        return cls(name, dev, test, price, Estimator(test, analysis))

    def at_price(self, price: Price) -> "Replay":
        return Replay(self.name, self.dev, self.test, price, self.estimator)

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
    def families(self) -> dict[str, list[int]]:
        """The members of each fixed policy: those of one method that spend in the same way."""
        modes = [MODES[bool(r), bool(t)] for r, t in zip(self.retrieves, self.tunes, strict=True)]
        families: dict[str, list[int]] = {}
        for index, (member, mode) in enumerate(zip(self.members, modes, strict=True)):
            own = {
                m for other, m in zip(self.members, modes, strict=True) if other.name == member.name
            }
            name = f"{member.name} ({mode})" if len(own) > 1 else member.name
            families.setdefault(name, []).append(index)
        return families

    def fixed(self, aim: Aim) -> Iterator[Policy]:
        """The best of them on dev is `best_fixed` itself, which may mix two families."""
        best, listed = self.best_fixed[aim], False
        for name, own in self.families.items():
            if best.rule and set(taken_by(best.rule)) <= set(own):
                listed = True
                yield replace(best, name=name)
            else:
                rule = FixedCalibrator(self.on_dev, own).rule_for(aim)
                policy = self._following(name, "fixed", rule, self.plain)
                yield replace(policy, reference=own[0] not in self.actions)
        if best.rule and not listed:
            yield replace(best, name="fixed mixture")

    def oracles(self, aim: Aim) -> Iterator[Policy]:
        actions = self._fixed.open_to(aim)
        yield self._judged(
            ORACLE, "oracle", oracle(self.plain, actions, aim), self.plain.cost, actions
        )
        first, second = (replace(self.plain, loss=self.test.loss(half)) for half in HALVES)
        queries = self.test.of_actions("n_queries")[:, 0]
        if np.isfinite(first.loss + second.loss + queries[:, None]).all():
            outcome = split_half_oracle((first, second), queries // 2 / queries, actions, aim)
            yield self._judged(SPLIT_HALF, "oracle", outcome, self.plain.cost, actions)

    def gap(self, aim: Aim, policy: Policy, rival: Policy) -> Mean | None:
        if policy.estimate is None or rival.estimate is None:
            return None
        own, other = (taken_by(side.rule) if side.rule else [] for side in (policy, rival))
        same = len(own) == 1 and own == other and not np.isnan(self.plain.evidence.score).any()
        return self.objective(aim, policy.estimate.minus(rival.estimate, same))

    def objective(self, aim: Aim, estimate: Estimate) -> Mean:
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

    def _gate_for(self, aim: Aim) -> Policy:
        return self._following(self.name, "gate", self._gate.rule_for(aim), self.gated)

    def _following(self, name: str, kind: str, rule: Rule | None, trials: Trials) -> Policy:
        if rule is None:
            return Policy(name, kind)
        options = trials.cost_with(fitted_by(rule))
        policy = self._judged(name, kind, trials.following(rule), options, taken_by(rule))
        return replace(policy, rule=rule)

    def _judged(
        self,
        name: str,
        kind: str,
        outcome: Outcome | None,
        options: np.ndarray,
        actions: Sequence[int],
    ) -> Policy:
        if outcome is None:
            return Policy(name, kind)
        cost = self.estimator.cost(outcome.cost, options, actions)
        return Policy(name, kind, None, outcome, Estimate(self.estimator.share(outcome.loss), cost))


def member_name(member: Member) -> str:
    return member.name if member.config == "default" else f"{member.name} ({member.config})"
