"""Which configs of a race go on, and how far.

The rule only saves episodes. What is reported afterwards holds at every count at once, and so
does not depend on the rule's being right.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from carbonbench.stats.best import rate_against_best
from carbonbench.stats.gaps import NOISE
from carbonbench.stats.means import Mean
from carbonbench.stats.planning import Spread, expected_margin
from carbonbench.stats.rules import Rule

# Before about this many, only a lead of 0.2 or more can be sure.
FIRST_ROUND = 48
_COST = Rule("t", -math.inf, math.inf)


def round_ends(most: int, step: int = 1) -> list[int]:
    """The counts at which a round can end. All but the last are multiples of `step`, and the
    same for any `most`. Up to a million episodes there are at most `rules.MAX_ROUNDS`."""
    ends = [math.ceil(FIRST_ROUND / step) * step]
    while ends[-1] < most:
        ends.append(2 * ends[-1])
    return [*ends[:-1], most]


@dataclass(frozen=True)
class Entrant:
    """A config after its first episodes."""

    utility: Mean  # by statistical unit, in the order drawn; of none if it has no result
    # By episode, on those that were metered. NaN where a cost is not known.
    costs: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class RaceRule:
    """`budget_costs` is the most costs that one budget limits, and `unit` the episodes in one
    statistical unit."""

    ends: Sequence[int]
    tolerance: float
    error_rate: float
    budget_costs: int = 1
    unit: int = 1

    def run(
        self, limits: Sequence[int], observe: Callable[[list[int]], list[Entrant] | None]
    ) -> list[int]:
        """Each config's count, up to its limit, after the last round or the first unobserved one.

        `observe` gives the configs at these counts, or None if some have yet to run that far.
        """
        counts = [min(self.ends[0], limit) for limit in limits]
        if len(counts) < 2:
            return counts
        # As strict as the best set under a budget, so that what is settled here is so there.
        each = rate_against_best(self.error_rate, len(limits), self.budget_costs)
        no_dearer = None
        for _ in self.ends:
            if (entrants := observe(counts)) is None:
                break
            # Costs are looked at once, at a count that was fixed beforehand.
            no_dearer = _no_dearer(entrants, each) if no_dearer is None else no_dearer
            doubts = self._doubts([entrant.utility for entrant in entrants], no_dearer, each)
            # More episodes help a pair only if both can run them.
            helped = [pair for pair in doubts if all(counts[k] < limits[k] for k in pair)]
            if not helped:
                break
            end = self._next_end(max(counts), [doubts[pair] for pair in helped], each)
            going = {k for pair in helped for k in pair}
            counts = [min(end, limits[k]) if k in going else n for k, n in enumerate(counts)]
        return counts

    def _doubts(
        self, means: Sequence[Mean], no_dearer: np.ndarray, each: float
    ) -> dict[tuple[int, int], Mean]:
        """The pairs of undominated configs that are neither surely apart nor surely close, each
        with the lead of the one that is ahead."""
        scored = [index for index, mean in enumerate(means) if mean.size]
        best_first = sorted(scored, key=lambda index: -means[index].value)

        def beats(i: int, j: int) -> bool:
            return means[i].lead_over(means[j]) > 0 and means[i].minus(means[j]).lower(each) > NOISE

        left = [
            j for j in best_first if not any(no_dearer[i, j] and beats(i, j) for i in best_first)
        ]
        doubts = {}
        for pair in combinations(left, 2):
            i, j = pair[::-1] if means[pair[0]].lead_over(means[pair[1]]) < 0 else pair
            gap = means[i].minus(means[j])
            if not beats(i, j) and max(-gap.lower(each), gap.upper(each)) > self.tolerance:
                doubts[i, j] = gap
        return doubts

    def _next_end(self, reached: int, gaps: Sequence[Mean], each: float) -> int:
        """The first at which some pair could be settled, with a standard error of luck. A round
        that can stop no config would only start more processes."""
        later = [end for end in self.ends if end > reached]
        units, hopeful = np.array(later) / self.unit, np.zeros(len(later), bool)
        for gap in gaps:
            if gap.size < 2:
                return later[0]
            spread = Spread.of(gap.values)
            room = max(spread.mean, self.tolerance - spread.mean) + spread.sd / math.sqrt(gap.size)
            hopeful |= expected_margin(units, gap.rule, spread, each) <= room
        return later[int(hopeful.argmax())] if hopeful.any() else later[-1]


def _no_dearer(entrants: Sequence[Entrant], each: float) -> np.ndarray:
    """[i, j]: i surely costs no more than j in everything. An unknown cost could be any."""

    def at_most(own: np.ndarray, rival: np.ndarray) -> bool:
        shared = min(len(own), len(rival))
        extra = own[:shared] - rival[:shared]
        known = shared > 0 and not np.isnan(extra).any()
        return known and (not extra.any() or Mean(extra, _COST).upper(each) <= 0)

    return np.array(
        [
            [all(at_most(i.costs[cost], j.costs[cost]) for cost in i.costs) for j in entrants]
            for i in entrants
        ]
    )
