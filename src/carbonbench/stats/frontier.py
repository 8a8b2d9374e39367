"""Dominance among configs, as estimated and as certified."""

from dataclasses import dataclass

import moocore
import numpy as np

from carbonbench.stats.gaps import NOISE
from carbonbench.stats.scores import TOLERANCE
from carbonbench.stats.sweeps import Sweep


def on_frontier(costs: np.ndarray, utilities: np.ndarray) -> np.ndarray:
    """Whether no other config dominates each. `costs` is (configs, costs). Twins both stay."""
    if not costs.size:
        return utilities >= utilities.max(initial=0)
    return moocore.is_nondominated(_objectives(costs, utilities), keep_weakly=True)


@dataclass(frozen=True)
class Dominance:
    """`dominated_by` is None on the frontier. `certified` says that the bounds agree."""

    dominated_by: int | None
    certified: bool


def standings(sweep: Sweep, error_rate: float) -> list[Dominance]:
    """Where each config stands. The error rate is split over the random costs and the paired
    differences in utility, so all certified standings hold together."""
    count = len(sweep.means)
    each = error_rate / max(1, sweep.claims - count + count * (count - 1) // 2)
    low, high = sweep.cost_bounds(True, each), sweep.cost_bounds(False, each)
    slack = TOLERANCE * np.abs(sweep.costs)
    # [i, j]: i surely costs no more than j in everything, and surely less in something.
    no_dearer = (high[:, None] <= (low + slack)[None]).all(axis=-1)
    cheaper = (high[:, None] < (low - slack)[None]).any(axis=-1)
    objectives = _objectives(sweep.costs, sweep.utilities)
    best_first = np.lexsort((*objectives.T[-2::-1], objectives[:, -1])).tolist()

    def lead(i: int, j: int) -> float:
        return sweep.means[i].minus(sweep.means[j]).lower(each)

    def surely_dominates(i: int, j: int) -> bool:
        return no_dearer[i, j] and (lead(i, j) > NOISE or (cheaper[i, j] and lead(i, j) >= 0))

    def standing(j: int, undominated: bool) -> Dominance:
        if undominated:
            threats = (i for i in best_first if i != j and not cheaper[j, i])
            return Dominance(None, all(lead(j, i) > NOISE for i in threats))
        ahead = (objectives <= objectives[j]).all(axis=1) & (objectives < objectives[j]).any(axis=1)
        rivals = [i for i in best_first if ahead[i]]
        sure = next((i for i in rivals if surely_dominates(i, j)), None)
        return Dominance(rivals[0] if sure is None else sure, sure is not None)

    return [standing(*item) for item in enumerate(on_frontier(sweep.costs, sweep.utilities))]


def _objectives(costs: np.ndarray, utilities: np.ndarray) -> np.ndarray:
    """Lower is better. Means that differ only by the order of summation count as equal."""
    exact = np.column_stack([costs, -utilities])
    return np.array([float(f"{value:.12g}") for value in exact.flat]).reshape(exact.shape)
