"""The knobs of a penalty on a model's outputs for the unlabelled support."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from pydantic import model_validator

from carbonbench.core.settings import Positive, Settings
from carbonbench.families.base import Family


class Weights(NamedTuple):
    """A method's default weight for each. benchmarks/unlabelled_weights.py finds them on dev."""

    entropy: float = 1.0
    consistency: float = 1.0
    squared_output: float = 1.0


class RegulariserKnobs(Settings):
    regulariser: Literal["none", "entropy", "consistency", "squared_output"] = "none"
    """A penalty on the outputs for unlabelled inputs."""
    unlabelled_weight: Positive | None = None
    """That of the unlabelled rows' mean penalty, beside the labelled rows' mean loss. Default: by
    method."""

    @model_validator(mode="after")
    def _weighs_something(self) -> Self:
        if self.unlabelled_weight and self.regulariser == "none":
            raise ValueError(
                "`unlabelled_weight` has no effect without a `regulariser`. Name one, or drop the "
                "weight. `grid` may be a list of maps."
            )
        return self


def regulariser_of(knobs: Any) -> str | None:
    """Knobs that offer none have none."""
    is_set = isinstance(knobs, RegulariserKnobs) and knobs.regulariser != "none"
    return knobs.regulariser if is_set else None


def weight_of(knobs: RegulariserKnobs, defaults: Weights) -> float:
    return knobs.unlabelled_weight or getattr(defaults, knobs.regulariser)


def regulariser_obstacle(knobs: Mapping[str, Any], family: Family) -> tuple[str, str] | None:
    if knobs.get("regulariser") == "entropy" and family.head == "ridge":
        reason = "`entropy` makes a choice of class surer, and this task estimates numbers"
        return reason, "`consistency` or `squared_output`"
    return None
