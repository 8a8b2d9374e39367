"""Scores of a set of configs, from their mean costs and utilities.

`costs` is (..., configs, costs) and `utilities` is (..., configs). Leading axes hold
alternative versions of the same configs, such as bootstrap replicates.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import moocore
import numpy as np

# Budgets and targets are inclusive, to this relative tolerance.
TOLERANCE = 1e-9


def within(cost: Any, budget: Any) -> Any:
    return cost <= budget * (1 + TOLERANCE)


def reaches(utility: Any, target: float) -> Any:
    return utility >= target * (1 - TOLERANCE)


def acc_at_budget(costs: np.ndarray, utilities: np.ndarray, budget: tuple[float, ...]) -> Any:
    feasible = within(costs, np.array(budget)).all(axis=-1)
    return np.where(feasible, utilities, 0.0).max(axis=-1, initial=0.0)


def cost_at_utility(costs: np.ndarray, utilities: np.ndarray, target: float) -> Any:
    attained = np.where(reaches(utilities, target), costs[..., 0], math.inf)
    return attained.min(axis=-1, initial=math.inf)


def step_average(edges: Any, heights: Any, span: tuple[float, float], log: bool) -> Any:
    """The exact average over `span` of steps that start at rising `edges`, and are 0 before."""
    edges, (low, high) = np.minimum(np.maximum(edges, span[0]), span[1]), span
    if log:
        edges, low, high = np.log(edges), math.log(low), math.log(high)
    ends = np.full_like(edges, high)
    ends[..., :-1] = edges[..., 1:]
    return (heights * (ends - edges)).sum(axis=-1) / (high - low)


def steps(costs: np.ndarray, utilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best utility within a budget of the first cost, as rising edges and their heights."""
    order = np.argsort(costs[..., 0], axis=-1, kind="stable")
    heights = np.maximum.accumulate(np.take_along_axis(utilities, order, -1), axis=-1)
    return np.take_along_axis(costs[..., 0], order, -1), heights


def auf(costs: np.ndarray, utilities: np.ndarray, span: tuple[float, float], log: bool) -> Any:
    return step_average(*steps(costs, utilities), span, log)


def hypervolume(
    costs: np.ndarray, utilities: np.ndarray, reference: tuple[float, ...], floor: float = 0.0
) -> Any:
    """The dominated share of the box from (cost 0, utility 1) to (`reference`, `floor`)."""
    gains = np.maximum(utilities - floor, 0) / (1 - floor)
    if len(reference) == 1:
        return auf(costs, gains, (0.0, reference[0]), log=False)
    volumes = np.zeros(utilities.shape[:-1])
    points = np.concatenate([np.clip(costs / reference, 0, 1), 1 - gains[..., None]], axis=-1)
    for index in np.ndindex(volumes.shape) if utilities.size else ():
        volumes[index] = moocore.hypervolume(points[index], ref=np.ones(len(reference) + 1))
    return volumes


@dataclass(frozen=True)
class Score:
    """A metric with its arguments. Each rises with utilities and falls with costs, except
    `cost_at_utility`, which does the opposite."""

    metric: str
    # The budgets, the target, the range's ends or the reference costs.
    at: tuple[float, ...]
    floor: float = 0.0  # the hypervolume's reference utility

    @property
    def lower_wins(self) -> bool:
        return self.metric == "cost_at_utility"

    @property
    def at_a_budget(self) -> bool:
        return self.metric in ("utility", "acc_at_budget", "quantile_at_budget")

    @property
    def paired(self) -> bool:
        """Whether its gaps are bounded through per-episode differences."""
        return self.metric in ("utility", "acc_at_budget") or self.span is not None

    @property
    def span(self) -> tuple[float, float] | None:
        """The budgets that the score averages over, where it is such an average."""
        if self.metric in ("auf", "auf_log"):
            return self.at[0], self.at[1]
        return (0.0, self.at[0]) if self.metric == "hypervolume" and len(self.at) == 1 else None

    @property
    def limits(self) -> tuple[float, ...]:
        """The most that a config may cost, and still count."""
        return (
            () if self.lower_wins else self.at[1:] if self.metric in ("auf", "auf_log") else self.at
        )

    def of(self, costs: np.ndarray, utilities: np.ndarray) -> Any:
        if self.at_a_budget:
            return acc_at_budget(costs, utilities, self.at)
        if self.lower_wins:
            return cost_at_utility(costs, utilities, self.at[0])
        if self.metric == "hypervolume":
            return hypervolume(costs, utilities, self.at, self.floor)
        return auf(costs, utilities, (self.at[0], self.at[1]), log=self.metric == "auf_log")

    def feasible(self, costs: np.ndarray, utilities: np.ndarray) -> bool:
        if self.lower_wins:
            return bool(reaches(utilities, self.at[0]).any())
        return bool(within(costs, np.array(self.limits)).all(axis=-1).any())

    def shares(self, costs: np.ndarray, utilities: np.ndarray) -> np.ndarray:
        """The share of the score's budgets at which each config is the one chosen.

        Of configs with equal utility the cheaper is chosen, and of equal costs the better.
        """
        count = len(utilities)
        shares = np.zeros(count)
        if self.lower_wins:
            order = np.lexsort((-utilities, costs[:, 0]))
            shares[order[reaches(utilities[order], self.at[0])][:1]] = 1
            return shares
        order = np.lexsort((*costs.T[::-1], -np.round(utilities, 12)))
        # Row k scores the k + 1 best configs as if they were perfect: the budgets they cover.
        covered = replace(self, floor=0.0).of(
            np.broadcast_to(costs[order], (count, *costs.shape)), np.tri(count)
        )
        shares[order] = np.diff(covered, prepend=0)
        return np.where((shares > 1e-12) & (utilities >= self.floor), shares, 0)


# The best mean utility, of a sweep on no costs.
UTILITY = Score("utility", ())
