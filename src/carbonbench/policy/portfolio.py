"""One config for each stratum, under a budget on the mean cost."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from carbonbench.stats.scores import TOLERANCE, within


@dataclass(frozen=True)
class StratumOption:
    """A config in one stratum. It needs some `one_offs`, each paid once for all that need it."""

    stratum: int
    utility: float
    costs: tuple[float, ...]
    one_offs: tuple[int, ...] = ()


def best_portfolio(
    options: Sequence[StratumOption],
    weights: Sequence[float],
    budget: Sequence[float],
    one_offs: Sequence[Sequence[float]] = (),
) -> list[int] | None:
    """For each stratum the index of its option, or None if nothing fits.

    `weights` are the strata's shares of the episodes, and `one_offs` what one episode bears of each
    start-up or offline job. Taking upgrades greedily by utility over cost can be arbitrarily far
    from the best.
    """
    count, size = len(options), len(options) + len(one_offs)
    shares = np.array([weights[option.stratum] for option in options])
    gains = np.zeros(size)
    gains[:count] = shares * [option.utility for option in options]
    spending = np.array([*(shares[:, None] * [option.costs for option in options]), *one_offs]).T
    # The solver's tolerances are absolute, and a cost may be 1e-6 or 1e15.
    limits = np.array(budget, dtype=float)
    scale = np.where(limits > 0, limits, np.abs(spending).max(axis=1).clip(1e-300))
    one_each, needs = np.zeros((len(weights), size)), np.zeros((len(one_offs), size))
    for index, option in enumerate(options):
        one_each[option.stratum, index] = 1
        needs[list(option.one_offs), index] = 1
    # Paying for a one-off makes room for an option that needs it in every stratum.
    needs[:, count:] = -len(weights) * np.eye(len(one_offs))
    constraints = [
        LinearConstraint(one_each, 1, 1),
        LinearConstraint(needs, ub=0),
        LinearConstraint(spending / scale[:, None], ub=limits / scale * (1 + TOLERANCE)),
    ]
    allowed = (spending <= limits[:, None] * 1e6).all(axis=0) | (spending < 0).any()
    while True:
        result = milp(
            -1e4 * gains,
            constraints=constraints,
            integrality=np.ones(size),
            bounds=Bounds(0, allowed.astype(float)),
            options={"mip_rel_gap": 0},
        )
        if result.x is None:
            return None
        chosen = np.round(result.x)
        picks = np.flatnonzero(chosen[:count]).tolist()
        chosen[count:] = needs[:, picks].any(axis=1)
        if within(spending @ chosen, limits).all():
            return sorted(picks, key=lambda index: options[index].stratum)
        # The solver accepts a slightly larger excess than a budget does: rule this choice out.
        chosen[count:] = 0
        constraints.append(LinearConstraint(chosen, ub=len(weights) - 1))
