"""Gates and fixed policies, tuned on dev trials. Nothing here knows a task or sees test."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from carbonbench.policy.budgets import Solution, meet_budget
from carbonbench.policy.rules import (
    Analytic,
    Constants,
    Fixed,
    Mixture,
    PacBayes,
    Pure,
    Rule,
    Threshold,
    analytic_terms,
    least,
)
from carbonbench.policy.settings import Aim
from carbonbench.policy.trials import Outcome, Trials
from carbonbench.stats.scores import within


class Calibrator(ABC):
    """A family of rules, of which it picks one for each aim."""

    def __init__(self, dev: Trials, actions: Sequence[int]) -> None:
        self.dev, self.actions = dev, list(actions)
        self.costs = dev.mean(dev.cost)

    @abstractmethod
    def best(self, lam: float, actions: list[int]) -> Pure:
        """The family's rule over these actions, for this price of a unit of cost."""

    def rule_for(self, aim: Aim) -> Rule | None:
        """None where nothing is within the budget."""
        if aim.kind != "mean_budget":
            actions = self.open_to(aim)
            return self.best(aim.lam, actions) if actions else None
        if (mix := meet_budget(self._solution, aim.value)) is None:
            return None
        cheap, dear = mix.cheap.policy, mix.dear.policy
        return Mixture(cheap=cheap, dear=dear, share=mix.share) if mix.share else cheap

    def open_to(self, aim: Aim) -> list[int]:
        """A hard budget removes each action that went over it on any dev episode."""
        actions, own = list(self.actions), self.dev.cost.max(axis=0)
        while aim.kind == "hard_budget" and actions:
            if within(self.dev.cost_with(self._fitted(actions))[:, actions].max(), aim.value):
                break
            actions.remove(max(actions, key=lambda action: own[action]))
        return actions

    def _fitted(self, actions: list[int]) -> list[int]:
        return []

    def following(self, rule: Rule) -> Outcome:
        return self.dev.following(rule)

    def _solution(self, lam: float) -> Solution[Pure]:
        outcome = self.following(rule := self.best(lam, self.actions))
        return Solution(rule, *(float(self.dev.mean(v)) for v in (outcome.cost, outcome.loss)))


class FixedCalibrator(Calibrator):
    def best(self, lam: float, actions: list[int]) -> Pure:
        loss, cost = self.dev.mean(self.dev.loss)[actions], self.costs[actions]
        return Fixed(action=actions[int(least(loss + lam * cost, cost))])


class ThresholdCalibrator(Calibrator):
    """Scans every cut between two scores, with the best action on each side of it."""

    def __init__(self, dev: Trials, actions: Sequence[int]) -> None:
        super().__init__(dev, actions)
        scored = np.flatnonzero(~np.isnan(dev.evidence.score))
        order = scored[np.argsort(dev.evidence.score[scored], kind="stable")]
        scores = dev.evidence.score[order]
        cuts = np.flatnonzero(np.diff(scores) > 0)
        # The last cut has every episode below it, which covers both never and always.
        ends = [*cuts, len(order) - 1]
        middles = scores[cuts] / 2 + scores[cuts + 1] / 2
        self._taus = np.where(middles < scores[cuts + 1], middles, scores[cuts])
        self._loss, self._cost = (
            np.cumsum(dev.weights[order, None] * values[order], axis=0)[ends]
            for values in (dev.loss, dev.cost)
        )

    def best(self, lam: float, actions: list[int]) -> Pure:
        costs = self._cost[:, actions]
        objectives = self._loss[:, actions] + lam * costs
        sides = [(objectives, costs), (objectives[-1] - objectives, costs[-1] - costs)]
        picks, cuts = [least(*side) for side in sides], np.arange(len(costs))
        totals = sum(np.stack(side)[:, cuts, pick] for side, pick in zip(sides, picks, strict=True))
        # Reversed, so that a tie goes to the rule without a cut.
        cut = len(cuts) - 1 - int(least(*np.flip(totals, axis=1)))
        below, above = (actions[pick[cut]] for pick in picks)
        if cut == len(self._taus) or below == above:
            return Fixed(action=below)
        return Threshold(tau=self._taus[cut], below=below, above=above)


class AnalyticCalibrator(Calibrator):
    """Fits the model's constants to the actions' dev losses, by weighted least squares."""

    def __init__(self, dev: Trials, actions: Sequence[int]) -> None:
        super().__init__(dev, actions)
        self._retrieved, self._ranks = dev.mean(dev.retrieved), dev.mean(dev.rank)
        scored = ~np.isnan(dev.evidence.score)
        sizes = self._retrieved[self.actions], self._ranks[self.actions]
        terms = analytic_terms(dev.evidence.score, dev.evidence.support_size, *sizes)[scored]
        roots = np.sqrt(dev.weights[scored])[:, None]
        # The floor alone may be negative, as a score need not be 0 where there is no shift.
        design = np.concatenate([terms, -terms[..., :1]], axis=-1) * roots[..., None]
        losses = dev.loss[scored][:, self.actions] * roots
        up, estimation, shift, tuned, down = nnls(design.reshape(-1, 5), losses.ravel())[0]
        self.constants = Constants(
            floor=up - down, estimation=estimation, shift=shift, tuned_shift=tuned
        )

    def best(self, lam: float, actions: list[int]) -> Pure:
        return Analytic(
            lam=lam,
            actions=actions,
            costs=self.costs[actions].tolist(),
            constants=self.constants,
            retrieved=self._retrieved[actions].tolist(),
            ranks=self._ranks[actions].tolist(),
        )


class PacBayesCalibrator(Calibrator):
    """Takes only the actions' mean costs from dev."""

    def __init__(self, dev: Trials, actions: Sequence[int], variance: float) -> None:
        super().__init__(dev, actions)
        self._variance = variance

    def best(self, lam: float, actions: list[int]) -> Pure:
        return PacBayes(
            lam=lam,
            actions=actions,
            costs=self.costs[actions].tolist(),
            variance=self._variance,
            fitted=self._fitted(actions),
        )

    def _fitted(self, actions: list[int]) -> list[int]:
        logged = ~np.isnan(self.dev.evidence.support_loss).all(axis=0)
        return [action for action in actions if logged[action]]
