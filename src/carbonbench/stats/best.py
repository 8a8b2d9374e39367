"""The configs that may be the best, by multiple comparisons with the best (Hsu).

All of it rests on one event: that no rival's lead over the true best is overstated. That is K - 1
one-sided bounds, whichever config the best is, and not one for each pair.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from carbonbench.stats.gaps import NOISE
from carbonbench.stats.scores import within
from carbonbench.stats.sweeps import Sweep


@dataclass(frozen=True)
class BestSet:
    """`members` holds the best config, and taking `cheapest` loses at most `loss` against it.

    `cheapest` is None, and `loss` 1, if no member is surely within the budget.
    """

    members: list[int]
    cheapest: int | None
    loss: float


def rate_against_best(error_rate: float, configs: int, random_costs: int = 0) -> float:
    """The two-sided rate of each bound, of which one side is read.

    A rival that is over the budget can mislead by its cost, and one within it by its lead, but
    none by both. The best config can be missed by each of its own random costs.
    """
    return min(2 * error_rate / max(1, configs - 1 + random_costs), 1.0)


def best_set(
    sweep: Sweep,
    error_rate: float,
    budget: Sequence[float] | None = None,
    order: Sequence[float] | None = None,
) -> BestSet:
    """Among the sweep's configs, or those whose mean costs are within `budget`.

    `order` says which is cheaper; by default the first cost does. Ties go by the paired lead.
    """
    means, count = sweep.means, len(sweep.means)
    random_costs = max((sum(c.random for c in row) for row in sweep.cost_means), default=0)
    each = rate_against_best(error_rate, count, random_costs if budget else 0)
    best_first = np.argsort(-sweep.utilities, kind="stable").tolist()

    def fitting(optimistic: bool) -> list[int]:
        if not budget:
            return best_first
        fits = within(sweep.cost_bounds(optimistic, each), np.array(budget)).all(axis=1)
        return [index for index in best_first if fits[index]]

    def beats(i: int, j: int) -> bool:
        return means[i].lead_over(means[j]) > 0 and means[i].minus(means[j]).lower(each) > NOISE

    sure = fitting(False)
    # Leads on different episodes can form a circle, which refutes the event and so rules none out.
    safe = [j for j in sure if not any(beats(i, j) for i in sure)] or sure
    unsure = [j for j in fitting(True) if j not in sure and not any(beats(i, j) for i in sure)]
    members = sorted([*safe, *unsure])
    if not safe:
        return BestSet(members, None, 1.0)
    prices = order if order is not None else sweep.costs[:, :1].sum(axis=1)
    least = min(prices[index] for index in safe)
    tied = [index for index in safe if prices[index] == least]
    cheapest = max(tied, key=lambda i: min(means[i].lead_over(means[j]) for j in tied))
    leads = (means[cheapest].minus(means[j]).lower(each) for j in members if j != cheapest)
    return BestSet(members, cheapest, max(0.0, -min(leads, default=0.0)))
