"""A recommendation, as `recommend --json` prints it."""

import math
from typing import Any, Literal

from pydantic import BaseModel, Field

from carbonbench.analysis.wording import config_name
from carbonbench.core.text import printable
from carbonbench.policy.recommendation import Goal, Standing

FORMAT = 1


class Interval(BaseModel):
    value: float
    lo: float
    hi: float


class Bill(Interval):
    """The workload's total or, without a workload, one episode's. Its parts, where known."""

    per_adaptation: float | None = None
    per_prediction: float | None = None
    # Paid once, and not in the total.
    startup: float | None = None
    offline: float | None = None
    if_idle: float | None = None  # the total by CPU time, where the machine seems to have been busy
    disturbed: bool = False  # other work on the machine may have moved it by over a quarter


class Remedy(BaseModel):
    """What would settle a doubt. With `neither`, the gap is too small to be worth it."""

    more: Literal["rows", "episodes", "neither"]
    rows: int | None = None  # to label, beyond those at hand
    episodes: int | None = None  # in all


class Recall(BaseModel):
    """The share of a class's tested rows that were given that class."""

    name: str
    rows: int
    value: float | None


class Named(BaseModel):
    method: str | None
    config: str | None

    @property
    def name(self) -> str:
        if self.method is None or self.config is None:
            return "no config"
        return config_name(self.method, self.config)


class Candidate(Named):
    knobs: dict[str, Any]
    standing: Standing | Literal["reference", "failed"]
    failures: int
    # What its utility rests on, as in `Basis`. A cap or a race may have left it fewer than others.
    episodes: int
    rows: int | None
    clusters: int | None
    # Whether it may have the highest utility within the budgets.
    possibly_best: bool = False
    utility: Interval
    costs: dict[str, Bill]
    weak_classes: list[Recall] = []  # of which it does not surely get half right
    gap: Interval | None = None  # the choice's utility less this one's, paired
    remedy: Remedy | None = None  # where it is not known whether that gap is above 0


class Cheapest(Named):
    """Of the configs that are possibly best, and within the budgets."""

    most_lost: float  # of utility, against whichever is the best


class Volume(Named):
    start: int  # predictions
    stop: int | None  # the last of them


class TaskChoice(Named):
    task: str


class Unit(BaseModel):
    label: str  # with how the cost was obtained
    unit: str


class Basis(BaseModel):
    """What the intervals rest on."""

    confidence: float
    guarantee: str = "approximate"
    rows: int | None  # distinct query rows. None where the log does not say.
    clusters: int | None  # their groups
    classes: int | None  # the most in an episode
    episodes: int  # counted in `unit`
    unit: str  # episode, round or block
    raced: bool = False  # so that the intervals allow for where the episodes stopped
    hold_outs: bool = False  # or else few-shot episodes
    learned_from: int | None = None  # the rows of a hold-out's support, on average


class Recommendation(Named):
    """`method` and `config` are None where no config meets the goal."""

    format: int = FORMAT
    feasible: bool
    sure: bool = False
    data_changed: bool = False  # since the study ran
    tasks: list[str]
    utility_name: str
    budgets: dict[str, float]
    target: float | None
    cheapest_as_good: bool = False  # the choice is that, and not the best
    cost: str | None  # what a target is reached for least. None where there are no costs.
    predictions: int | None
    adaptations: int | None
    choice: Candidate | None
    remedy: Remedy | None = None  # where it is not known whether the choice reaches the target
    runners_up: list[Candidate]  # those that meet the goal too, the best first
    others: list[Candidate]
    cheapest: Cheapest | None = None
    weakest_classes: list[Recall] = []  # the choice's, on one task of hold-outs
    volumes: list[Volume]
    by_task: list[TaskChoice]
    basis: Basis
    units: dict[str, Unit]
    # In words.
    headline: str = ""
    expectation: str = ""  # of the choice's utility
    # Those of the verdict that say it may be no better than a constant answer.
    cautions: list[str] = Field(default_factory=list, exclude=True)
    scope: str = ""
    caveat: str = ""  # why the choice's costs may be too high. It belongs right beside them.
    verdict: list[str] = []
    notes: list[str] = []
    export: str | None = None

    @property
    def goal(self) -> Goal:
        return Goal(self.cost, self.budgets, self.target)

    @property
    def candidates(self) -> list[Candidate]:
        return [own for own in (self.choice, *self.runners_up, *self.others) if own]

    def bill(self, own: Candidate) -> Bill | None:
        return own.costs.get(self.cost) if self.cost else None

    def price(self, own: Candidate) -> float:
        """Infinite where it is unknown."""
        return bill.value if (bill := self.bill(own)) else math.inf

    def __str__(self) -> str:
        notes = (f"Note: {note}" for note in self.notes)
        lines = [self.headline, self.expectation, *self.verdict, self.scope, self.caveat, *notes]
        return "\n".join(map(printable, filter(None, lines)))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """For IPython, where all the fields would fill pages."""
        printer.text(str(self))
