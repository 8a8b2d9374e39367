"""The shape of a task's episodes."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from carbonbench.core.settings import Count, PositiveCount, Settings
from carbonbench.families.registry import FAMILIES

HOLDOUT = 0.2


def _count_or(*words: str) -> BeforeValidator:
    def check(given: Any) -> Any:
        if isinstance(given, str) and given not in words:
            others = " or ".join(f"`{word}`" for word in words)
            raise ValueError(
                f"The value {given!r} is not a count. Give a whole number, or {others}."
                + " Remove the quotes." * given.isdigit()
            )
        return given

    return BeforeValidator(check)


def _a_cap(given: Any) -> Any:
    is_map = isinstance(given, Mapping)
    if is_map and not (list(given) == ["max"] and type(given["max"]) is int and given["max"] > 0):
        raise ValueError(f"{dict(given)!r:.60} is no cap. Write it as {{max: 20}}, from 1 up.")
    return given


def _ascending(span: tuple[int, int]) -> tuple[int, int]:
    if span[0] > span[1]:
        raise ValueError("The range is empty. Write it as [least, most].")
    return span


Ways = Annotated[int, Field(strict=True, ge=2)]


class Variable(Settings):
    """Ranges from which each episode draws its own ways and shots."""

    ways: Annotated[tuple[Ways, Ways], AfterValidator(_ascending)] | None = None
    """The least and the most classes."""
    shots: Annotated[tuple[PositiveCount, PositiveCount], AfterValidator(_ascending)] | None = None
    """The least and the most examples of a class."""
    imbalance: StrictBool = False
    """Each class draws its shots for itself."""

    @model_validator(mode="after")
    def _varies(self) -> Self:
        if not self.shots and (self.imbalance or not self.ways):
            raise ValueError("There is no range to draw from. Add one, such as shots: [1, 5].")
        return self


class AtMost(Settings):
    max: PositiveCount
    """The examples of its largest class that a hold-out learns from. The others keep their
    shares."""


Shots = Annotated[Count | Literal["all"] | AtMost, _count_or("all"), BeforeValidator(_a_cap)]


class Sampling(Settings):
    ways: Annotated[Ways | Literal["all"], _count_or("all")] = 5
    """Classes in an episode."""
    shots: Shots = 5
    """Labelled examples of each class, or of each episode where there are no classes. `all` and
    `{max: k}` draw hold-outs of the whole file. With 0, a method has only the classes' names."""
    queries: Annotated[PositiveCount | Literal["all", "natural"], _count_or("all", "natural")] = 5
    """Examples to predict, counted like `shots`. `natural` holds out a share of the whole file."""
    holdout: Annotated[float, Field(strict=True, gt=0, le=0.5)] = HOLDOUT
    """The share that `queries: natural` holds out."""
    unlabelled: Count = 0
    """Inputs without labels that join the support, counted like `shots`."""
    variable: Variable | None = None
    """Ranges from which each episode draws its own ways and shots."""
    stratify: StrictBool = False
    """Visits the domains in turn. A round is then the statistical unit. `episodes` must be a
    multiple of their number. It narrows an interval only if the domains differ much, and there are
    many rounds."""
    small_classes: Literal["refuse", "skip"] = "refuse"
    """`skip` leaves out classes that are too small, with a warning. It is the default of a
    `continual` or multi-label task."""

    @model_validator(mode="before")
    @classmethod
    def _hold_out_shape(cls, given: Any) -> Any:
        """Either of the two settings of hold-outs brings the other, and every class."""
        if isinstance(given, Mapping) and (
            given.get("queries") == "natural"
            or given.get("shots") == "all"
            or isinstance(given.get("shots"), Mapping | AtMost)
        ):
            return {"ways": "all", "shots": "all", "queries": "natural", **given}
        return given

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        for is_wrong, message in self._hold_out_mistakes():
            if is_wrong:
                raise ValueError(message)
        return self

    def _hold_out_mistakes(self) -> list[tuple[Any, str]]:
        if not self.natural:
            return [
                (
                    not isinstance(self.shots, int),
                    "`shots: all` and `shots: {max: k}` take what is left once the queries are "
                    "held out. Set queries: natural, and their share under `holdout`.",
                ),
                (
                    self.holdout != HOLDOUT,
                    "`holdout` is the share of `queries: natural`. Set that, or remove it.",
                ),
            ]
        every = "`queries: natural` uses every class and domain in each episode."
        return [
            (
                isinstance(self.shots, int),
                f"`queries: natural` keeps rare classes, which may not have {self.shots} shots. "
                f"Write shots: {{max: {self.shots}}}, or shots: all.",
            ),
            (self.ways != "all", f"{every} Remove `ways`; dataset.classes can keep only some."),
            (self.variable, f"{every} Remove `variable`."),
            (self.stratify, f"{every} Remove `stratify`."),
            (
                self.unlabelled and self.shots == "all",
                "`shots: all` leaves no example to be unlabelled. Write shots: {max: k}.",
            ),
        ]

    @property
    def natural(self) -> bool:
        """Whether episodes are hold-outs of the whole pool."""
        return self.queries == "natural"

    @property
    def most_shots(self) -> int | None:
        """A hold-out's cap on its largest class, if it has one."""
        return self.shots.max if isinstance(self.shots, AtMost) else None

    @property
    def way_range(self) -> tuple[int, int] | None:
        """None for all."""
        if self.variable and self.variable.ways:
            return self.variable.ways
        return None if self.ways == "all" else (self.ways, self.ways)

    @property
    def shot_range(self) -> tuple[int, int]:
        if not isinstance(self.shots, int):
            return 1, self.most_shots or sys.maxsize
        return (self.variable and self.variable.shots) or (self.shots, self.shots)

    @property
    def least_queries(self) -> int:
        return self.queries if isinstance(self.queries, int) else 1

    def least_classes(self, family: str) -> int:
        """How many a domain must have."""
        if not FAMILIES[family].has_classes:
            return 1
        return self.way_range[1] if self.way_range else 1 if FAMILIES[family].several_classes else 2

    def describe(self, family: str, official: bool = False) -> str:
        kind = FAMILIES[family]
        each = f" a {kind.noun.split()[-1]}" * kind.has_classes
        if self.natural:
            return self._describe_hold_outs(each, official)
        ways = _span(self.way_range) if self.way_range else "all"
        parts = [f"{ways}-way " * kind.has_classes + f"{_span(self.shot_range)}-shot"]
        queries = f"{self.queries} {'query' if self.queries == 1 else 'queries'}"
        parts.append(queries if self.queries == "all" else queries + each)
        if self.unlabelled:
            parts.append(f"{self.unlabelled} unlabelled{each}")
        if self.variable:
            parts.append("variable and imbalanced" if self.variable.imbalance else "variable")
        if self.stratify:
            parts.append("stratified")
        return ", ".join(parts)

    def _describe_hold_outs(self, each: str, official: bool) -> str:
        asked = "the test part" if official else f"{self.holdout * 100:g}% of the rows"
        shown = f"at most {self.most_shots:,}{each} of the rest" if self.most_shots else "the rest"
        shown += ", at their own shares" * bool(self.most_shots and each)
        unlabelled = f", with up to {self.unlabelled} unlabelled{each}" * bool(self.unlabelled)
        return f"{asked} held out, learning from {shown}{unlabelled}"


def _span(span: tuple[int, int]) -> str:
    return str(span[0]) if span[0] == span[1] else f"{span[0]} to {span[1]}"
