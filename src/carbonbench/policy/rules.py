"""How a calibrated gate chooses an action. The replay and the live gate both run this code.

A rule sees only `Evidence`, which holds neither the task nor anything about the queries.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from carbonbench.core.hashing import digest

PAC_BAYES_DELTA = 0.05
# Objectives this close are tied, so that rounding does not decide between them.
TIE = 1e-12


@dataclass(frozen=True)
class Evidence:
    """One entry an episode. The first has a column for each score, the last two for each action."""

    scores: np.ndarray
    support_size: np.ndarray
    seed: np.ndarray
    support_loss: np.ndarray
    weight_distance: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def score(self) -> np.ndarray:
        """For a rule that goes by one number. Two scores are those of `gain`, which subtracts."""
        return self.scores[:, 0] - self.scores[:, 1:].sum(axis=1)


def least(objectives: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The place of each row's least objective. A tie goes to the cheaper, then to the earlier."""
    best = objectives.min(axis=-1, keepdims=True)
    tied = objectives <= best + TIE * np.abs(best).clip(1, 1e300)
    return np.where(tied, costs, np.inf).argmin(axis=-1)


class _Rule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Fixed(_Rule):
    kind: Literal["fixed"] = "fixed"
    action: int

    def choose(self, evidence: Evidence) -> np.ndarray:
        return np.full(len(evidence), self.action)


class Threshold(_Rule):
    kind: Literal["threshold"] = "threshold"
    tau: float
    below: int
    above: int  # where the score is over tau

    def choose(self, evidence: Evidence) -> np.ndarray:
        return np.where(evidence.score > self.tau, self.above, self.below)


class Constants(_Rule):
    """Of the model loss = floor + estimation / (K + L) + g(r) u."""

    floor: float = 0.0
    estimation: float  # c1 sigma^2 d
    shift: float  # c2, which is g(0)
    tuned_shift: float  # c3, with g(r) = c3 / r

    def loss(
        self, score: np.ndarray, support_size: np.ndarray, retrieved: np.ndarray, rank: np.ndarray
    ) -> np.ndarray:
        """A row an episode, and a column an action."""
        factors = np.array([self.floor, self.estimation, self.shift, self.tuned_shift])
        return analytic_terms(score, support_size, retrieved, rank) @ factors

    def best_retrieved(self, support_size: float, price: float) -> float:
        """L*, were any L on offer. `price` is lambda times the cost of one more example."""
        return max(0.0, math.sqrt(self.estimation / price) - support_size)

    def best_rank(self, score: float, price: float) -> float:
        """r*, were any rank on offer. `price` is lambda times the cost of one more rank."""
        return math.sqrt(self.tuned_shift * max(0.0, score) / price)

    def break_even(
        self, support_size: float, retrieved: float, rank: float, penalty: float
    ) -> float:
        """The score over which an adapter alone beats retrieval alone.

        `penalty` is lambda times how much more the adapter costs.
        """
        forgone = self.estimation * retrieved / (support_size * (support_size + retrieved))
        gain = self.shift - self.tuned_shift / rank
        return (forgone + penalty) / gain if gain > 0 else math.inf


def analytic_terms(
    score: np.ndarray, support_size: np.ndarray, retrieved: np.ndarray, rank: np.ndarray
) -> np.ndarray:
    """What each of the four `Constants` multiplies, by episode and action."""
    examples = (support_size[:, None] + retrieved).clip(1)
    inverse_rank = np.divide(1.0, rank, out=np.zeros(len(rank)), where=rank > 0)
    shifts = (score[:, None] * factor for factor in (rank == 0, inverse_rank))
    return np.stack([np.ones_like(examples), 1 / examples, *shifts], axis=-1)


class _Weighing(_Rule):
    """Takes the least of a predicted loss plus lambda times the action's mean cost on dev."""

    lam: float
    actions: list[int]
    costs: list[float]

    def losses(self, evidence: Evidence) -> np.ndarray:
        raise NotImplementedError

    def objectives(self, evidence: Evidence) -> np.ndarray:
        losses = self.losses(evidence)
        return np.where(np.isnan(losses), np.inf, losses) + self.lam * np.array(self.costs)

    def choose(self, evidence: Evidence) -> np.ndarray:
        return np.array(self.actions)[least(self.objectives(evidence), np.array(self.costs))]


class Analytic(_Weighing):
    kind: Literal["analytic"] = "analytic"
    constants: Constants
    retrieved: list[float]
    ranks: list[float]

    def losses(self, evidence: Evidence) -> np.ndarray:
        sizes = np.array(self.retrieved), np.array(self.ranks)
        return self.constants.loss(evidence.score, evidence.support_size, *sizes)


class PacBayes(_Weighing):
    """A heuristic: at few-shot sizes the bound is vacuous, and only its order is used."""

    kind: Literal["pac_bayes"] = "pac_bayes"
    variance: float
    # The actions that are fitted first. Any other has not moved, and its loss is the score.
    fitted: list[int]

    def losses(self, evidence: Evidence) -> np.ndarray:
        fitted = np.isin(self.actions, self.fitted)
        loss = np.where(fitted, evidence.support_loss[:, self.actions], evidence.score[:, None])
        distance = np.where(fitted, evidence.weight_distance[:, self.actions], 0.0)
        divergence, size = distance / (2 * self.variance), evidence.support_size[:, None].clip(1)
        return loss + np.sqrt((divergence - math.log(PAC_BAYES_DELTA)) / (2 * size))


class RegressionRule(_Weighing):
    """Each action's loss is a linear function of the scores that it reads, which may be none."""

    kind: Literal["regression"] = "regression"
    scores: list[int]
    # Each one's least and greatest on dev. A value beyond them counts as that end.
    ranges: list[tuple[float, float]]
    intercepts: list[float]
    slopes: list[list[float]]  # by score, and then by action

    def losses(self, evidence: Evidence) -> np.ndarray:
        values = evidence.scores[:, self.scores].clip(*np.reshape(self.ranges, (-1, 2)).T)
        return self.intercepts + values @ np.reshape(self.slopes, (-1, len(self.actions)))


Pure = Annotated[
    Fixed | Threshold | Analytic | PacBayes | RegressionRule, Field(discriminator="kind")
]


class Mixture(_Rule):
    """Follows `dear` on a share of the episodes, drawn from their seeds, and else `cheap`."""

    kind: Literal["mixture"] = "mixture"
    cheap: Pure
    dear: Pure
    share: float

    def is_dear(self, seeds: np.ndarray) -> np.ndarray:
        return np.array([_coin(int(seed)) for seed in seeds]) < self.share

    def choose(self, evidence: Evidence) -> np.ndarray:
        choices = self.dear.choose(evidence), self.cheap.choose(evidence)
        return np.where(self.is_dear(evidence.seed), *choices)


@lru_cache(2**16)
def _coin(seed: int) -> float:
    return int(digest(["gate", seed])[:12], 16) / 16**12


Rule = Fixed | Threshold | Analytic | PacBayes | RegressionRule | Mixture


def read_by(rule: Rule, count: int) -> list[int]:
    """Those of a gate's `count` scores that the rule may compute, and so pays for."""
    if isinstance(rule, Mixture):
        return sorted({*read_by(rule.cheap, count), *read_by(rule.dear, count)})
    return rule.scores if isinstance(rule, RegressionRule) else list(range(count))


def is_read(rule: Rule, evidence: Evidence) -> np.ndarray:
    """[episodes, scores]: whether the rule computes each."""
    if isinstance(rule, Mixture):
        sides = is_read(rule.dear, evidence), is_read(rule.cheap, evidence)
        return np.where(rule.is_dear(evidence.seed)[:, None], *sides)
    read = np.zeros_like(evidence.scores, bool)
    read[:, read_by(rule, evidence.scores.shape[1])] = True
    return read


def fails(rule: Rule, evidence: Evidence) -> np.ndarray:
    """The episodes in which a score that it reads has failed."""
    return (is_read(rule, evidence) & np.isnan(evidence.scores)).any(axis=1)


def fitted_by(rule: Rule) -> list[int]:
    """The actions that the rule must fit to the support before it can choose."""
    if isinstance(rule, Mixture):
        return sorted({*fitted_by(rule.cheap), *fitted_by(rule.dear)})
    return rule.fitted if isinstance(rule, PacBayes) else []


def taken_by(rule: Rule) -> list[int]:
    """The actions that the rule can choose."""
    if isinstance(rule, Mixture):
        return list(dict.fromkeys([*taken_by(rule.cheap), *taken_by(rule.dear)]))
    if isinstance(rule, Threshold):
        return [rule.below, rule.above]
    return [rule.action] if isinstance(rule, Fixed) else rule.actions
