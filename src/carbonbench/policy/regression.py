"""Calibrating a regression gate: its coefficients, and which scores are worth their cost."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from carbonbench.policy.calibration import Calibrator
from carbonbench.policy.gated import GatedTrials
from carbonbench.policy.rules import Pure, RegressionRule, Rule, least
from carbonbench.policy.settings import Aim
from carbonbench.policy.trials import Outcome, Trials
from carbonbench.stats.scores import within

# On standardised scores. It only keeps the fit stable where two scores are nearly the same.
PENALTY = 1e-4
LEAST_ROOM = 1e-9  # of 1 - H_ii, which is 0 where one episode alone decides a coefficient


class LossModel(NamedTuple):
    """Each action's loss, as a linear function of some scores."""

    scores: tuple[int, ...]
    dev: Trials  # for a gate that reads those
    ranges: np.ndarray  # [scores, 2]
    intercepts: np.ndarray  # [actions]
    slopes: np.ndarray  # [scores, actions]
    left_out: np.ndarray  # [episodes, actions]: what a fit without each episode predicts for it


class _Candidate(NamedTuple):
    model: LossModel
    actions: list[int]
    objectives: np.ndarray  # on each dev episode


def fit_losses(dev: Trials, scores: tuple[int, ...]) -> LossModel | None:
    """By weighted least squares, on the episodes that have those scores. None if too few do."""
    values = dev.evidence.scores[:, list(scores)]
    known = ~np.isnan(values).any(axis=1)
    if scores and known.sum() <= len(scores) + 1:
        return None
    x, y, weights = values[known], dev.loss[known], dev.weights[known] / dev.weights[known].sum()
    centre, mean = weights @ x, weights @ y
    spread = np.where(np.ptp(x, axis=0) > 0, np.sqrt(weights @ (x - centre) ** 2), np.inf)
    z = (x - centre) / spread
    solved = np.linalg.solve((z.T * weights) @ z + PENALTY * np.eye(len(scores)), z.T * weights)
    slopes = solved @ (y - mean)
    left_out = np.tile(mean, (len(known), 1))
    if scores:  # Without any, it is the best fixed policy, which is judged as dev chose it.
        room = (1 - weights - np.vecdot(z, solved.T)).clip(LEAST_ROOM)
        left_out[known] = y - (y - mean - z @ slopes) / room[:, None]
    slopes /= spread[:, None]
    ranges = np.column_stack([x.min(axis=0), x.max(axis=0)])
    return LossModel(scores, dev, ranges, mean - centre @ slopes, slopes, left_out)


class RegressionCalibrator(Calibrator):
    """Starts from the best fixed policy, and adds a score while that pays for itself.

    A score pays if it lowers the objective, its own cost included, by more than a standard error
    when each dev episode is decided by a fit on the others.
    """

    def __init__(self, dev: GatedTrials, actions: Sequence[int]) -> None:
        super().__init__(dev.plain, actions)
        self._gated = dev
        self._model = cache(lambda scores: fit_losses(dev.reading(scores), scores))

    def rule_for(self, aim: Aim) -> Rule | None:
        if aim.kind != "hard_budget":
            return super().rule_for(aim)
        return self._stepwise(0.0, self.actions, aim.value)

    def best(self, lam: float, actions: list[int]) -> Pure:
        rule = self._stepwise(lam, actions, np.inf)
        assert rule
        return rule

    def following(self, rule: Rule) -> Outcome:
        return self._gated.following(rule)

    def _stepwise(self, lam: float, actions: list[int], limit: float) -> RegressionRule | None:
        def tried(scores: Sequence[int]) -> _Candidate | None:
            model = self._model(tuple(sorted(scores)))
            return _cross_validated(model, lam, actions, limit) if model else None

        if (best := tried(())) is None:
            return None
        size = 1
        # Pairs too, since the losses of two actions may say something only together.
        while size <= 2:
            held, before = best.model.scores, best.objectives
            rest = [at for at in range(len(self._gated.scores)) if at not in held]
            wider = [own for more in combinations(rest, size) if (own := tried((*held, *more)))]
            gains = [self._sure_gain(before - own.objectives) for own in wider]
            if max(gains, default=0) > 0:
                best, size = wider[int(np.argmax(gains))], 1
            else:
                size += 1
        return _as_rule(best, lam)

    def _sure_gain(self, gains: np.ndarray) -> float:
        """Their mean less its standard error, without what rounding adds."""
        mean = self.dev.mean(gains)
        return round(float(mean - np.linalg.norm(self.dev.weights * (gains - mean))), 12)


def _cross_validated(
    model: LossModel, lam: float, actions: list[int], limit: float
) -> _Candidate | None:
    """Among the actions that, with the scores, stay within the `limit` on every dev episode."""
    dev, dearest = model.dev, model.dev.cost.max(axis=0)
    if not (actions := [action for action in actions if within(dearest[action], limit)]):
        return None
    costs = dev.mean(dev.cost)[actions]
    taken = np.array(actions)[least(model.left_out[:, actions] + lam * costs, costs)]
    rows = np.arange(len(taken))
    objectives = dev.loss[rows, taken] + lam * dev.cost[rows, taken]
    return _Candidate(model, np.unique(taken).tolist(), objectives)


def _as_rule(found: _Candidate, lam: float) -> RegressionRule:
    """Over only the actions that it took on dev, so that a live gate need load no other."""
    model, actions = found.model, found.actions
    return RegressionRule(
        lam=lam,
        actions=actions,
        costs=model.dev.mean(model.dev.cost)[actions].tolist(),
        scores=list(model.scores),
        ranges=model.ranges.tolist(),
        intercepts=model.intercepts[actions].tolist(),
        slopes=model.slopes[:, actions].tolist(),
    )
