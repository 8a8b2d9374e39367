"""Which config meets a goal best, and the volumes of predictions at which that changes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from carbonbench.stats.scores import TOLERANCE, reaches, within

Standing = Literal["meets", "unknown_cost", "over_budget", "under_target"]
MOST_PREDICTIONS = 10**15


class Line(NamedTuple):
    """A cost, as the predictions grow."""

    fixed: float
    per_prediction: float = 0.0

    def at(self, predictions: float) -> float:
        return self.fixed + predictions * self.per_prediction


class Option(NamedTuple):
    utility: float
    costs: Mapping[str, Line]  # without those that are unknown


@dataclass(frozen=True)
class Goal:
    """Within the budgets: the least `cost` that reaches the target or, with none, the best utility.

    Each of the two breaks the other's ties. A study of accuracy alone has no `cost`.
    """

    cost: str | None
    budgets: Mapping[str, float] = field(default_factory=dict)
    target: float | None = None

    @property
    def needs(self) -> list[str]:
        """The costs without which an option cannot be judged."""
        least = [self.cost] if self.cost and self.target is not None else []
        return list(dict.fromkeys([*self.budgets, *least]))

    def cost_of(self, option: Option) -> Line | None:
        return option.costs.get(self.cost) if self.cost else None

    def standing(self, option: Option, predictions: float) -> Standing:
        if any(cost not in option.costs for cost in self.needs):
            return "unknown_cost"
        if not all(within(option.costs[c].at(predictions), b) for c, b in self.budgets.items()):
            return "over_budget"
        return "meets" if reaches(option.utility, self.target or 0.0) else "under_target"

    def preference(self, option: Option, predictions: float) -> tuple[float, float]:
        """The least is the best."""
        cost = (self.cost_of(option) or Line(math.inf)).at(predictions)
        # Equal counts of right answers can give means that differ by rounding.
        loss = -round(option.utility, 12)
        return (loss, cost) if self.target is None else (cost, loss)


def ranking(options: Sequence[Option], goal: Goal, predictions: float = 0) -> list[int]:
    """The places of the options that meet the goal, the best first."""
    meeting = [at for at, own in enumerate(options) if goal.standing(own, predictions) == "meets"]
    return sorted(meeting, key=lambda at: goal.preference(options[at], predictions))


class Stretch(NamedTuple):
    start: int  # predictions. It lasts until the next one starts.
    choice: int | None


def stretches(options: Sequence[Option], goal: Goal) -> list[Stretch]:
    """The best option at every volume, from one prediction up."""
    found: list[Stretch] = []
    volume: int | None = 1
    while volume is not None:
        choice = next(iter(ranking(options, goal, volume)), None)
        if not found or found[-1].choice != choice:
            found.append(Stretch(volume, choice))
        near = (x for x in _turning_points(options, goal, choice) if 0 < x < MOST_PREDICTIONS)
        # A change comes at its point or just after, as ties and rounding fall.
        later = [n for x in near for n in range(int(x), int(x) + 3) if n > volume]
        volume = min(later, default=None)
    return found


def _turning_points(options: Sequence[Option], goal: Goal, choice: int | None) -> Iterator[float]:
    own = None if choice is None else goal.cost_of(options[choice])
    for at, option in enumerate(options):
        for cost, limit in goal.budgets.items():
            line = option.costs.get(cost, Line(0.0))
            # Net energy is signed, so an option can also come within a budget.
            if line.per_prediction < 0 or (line.per_prediction and at == choice):
                yield (limit * (1 + TOLERANCE) - line.fixed) / line.per_prediction
        other = goal.cost_of(option)
        if own and other and other.per_prediction < own.per_prediction:
            yield (other.fixed - own.fixed) / (own.per_prediction - other.per_prediction)
