"""Meeting a mean budget exactly, by mixing two policies at random."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from carbonbench.stats.scores import within

Policy = TypeVar("Policy")
# The lambdas that are tried first, as multiples of one over the cost of the most accurate policy.
_SWEEP = np.array([1e9, *np.geomspace(1e3, 1e-3, 25)])
_MOST_ROUNDS = 100


class Solution(NamedTuple, Generic[Policy]):
    policy: Policy
    cost: float
    loss: float


class Mix(NamedTuple, Generic[Policy]):
    cheap: Solution[Policy]
    dear: Solution[Policy]
    share: float  # of the dear one

    @property
    def loss(self) -> float:
        return self.cheap.loss + self.share * (self.dear.loss - self.cheap.loss)


def best_mix(solutions: Sequence[Solution[Policy]], budget: float) -> Mix[Policy] | None:
    """The least loss at a mean cost within the budget, or None if no solution is within it."""
    distinct = {(found.cost, found.loss): found for found in reversed(solutions)}
    ordered = [distinct[key] for key in sorted(distinct)]
    cheap = [found for found in ordered if within(found.cost, budget)]
    mixes = [Mix(found, found, 0.0) for found in cheap] + [
        Mix(low, high, (budget - low.cost) / (high.cost - low.cost))
        for low in cheap
        for high in ordered[len(cheap) :]
        if high.loss < low.loss and low.cost < budget
    ]
    return min(mixes, key=lambda mix: round(mix.loss, 12), default=None)


def meet_budget(solve: Callable[[float], Solution[Policy]], budget: float) -> Mix[Policy] | None:
    """`solve` gives a family's policy for a lambda.

    Where that is the least loss + lambda x cost, no mixture within the family beats the result:
    a policy below the line between the two mixed ones would be found at that line's slope.
    """
    solutions = [solve(0.0)]
    solutions += [solve(lam) for lam in _SWEEP / (abs(solutions[0].cost) or 1.0)]
    for _ in range(_MOST_ROUNDS):
        if (mix := best_mix(solutions, budget)) is None or not mix.share:
            break
        slope = (mix.cheap.loss - mix.dear.loss) / (mix.dear.cost - mix.cheap.cost)
        solutions.append(found := solve(slope))
        if found.loss + slope * found.cost > mix.loss + slope * budget - 1e-12:
            break
    return mix
