"""The knobs that shape a loss: the weights of classes, and a penalty on unlabelled inputs."""

from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from carbonbench.core.settings import Positive, Settings
from carbonbench.families.base import Family, balancing_weights
from carbonbench.methods.base import KnobValues, Method, Obstacle


class ClassWeightKnobs(Settings):
    class_weight: Literal["none", "balanced"] = "none"
    """With `balanced`, each class weighs the same in the loss however few its rows, as in
    scikit-learn."""


def is_balanced(knobs: object) -> bool:
    """A plug-in's knobs may lack it, or mean something else by it."""
    return isinstance(knobs, ClassWeightKnobs) and knobs.class_weight == "balanced"


def row_weights(knobs: object, targets: np.ndarray) -> np.ndarray | None:
    """[rows], from [rows, 1, classes]. None where all weigh the same."""
    if not is_balanced(knobs):
        return None
    classes = targets[:, 0].argmax(axis=1).tolist()
    weights = balancing_weights(classes)
    return np.array([weights[own] for own in classes])


class Weights(NamedTuple):
    """A method's default weight for each. benchmarks/unlabelled_weights.py finds them on dev."""

    entropy: float = 1.0
    consistency: float = 1.0
    squared_output: float = 1.0


class RegulariserKnobs(Settings):
    regulariser: Literal["none", "entropy", "consistency", "squared_output"] = "none"
    """A penalty on the outputs for unlabelled inputs. `entropy` is that of their softmax, and needs
    logits. `consistency` is the squared difference from a copy with typos or noise.
    `squared_output` pulls them towards the mean."""
    unlabelled_weight: Positive | None = None
    """That of the unlabelled rows' mean penalty, beside the labelled rows' mean loss. The defaults
    come from few dev episodes, and tuning's from `lora` alone, so sweep it. Default: by method."""

    @model_validator(mode="after")
    def _weighs_something(self) -> Self:
        if self.unlabelled_weight and self.regulariser == "none":
            raise ValueError(
                "`unlabelled_weight` has no effect without a `regulariser`. Name one, or drop the "
                "weight. `grid` may be a list of maps."
            )
        return self


def regulariser_of(knobs: object) -> str | None:
    """Knobs that offer none have none."""
    if isinstance(knobs, RegulariserKnobs) and knobs.regulariser != "none":
        return knobs.regulariser
    return None


def weight_of(knobs: object, defaults: Weights) -> float:
    assert isinstance(knobs, RegulariserKnobs)
    return knobs.unlabelled_weight or getattr(defaults, knobs.regulariser)


def loss_obstacle(method: type[Method], knobs: KnobValues, family: Family) -> Obstacle:
    if knobs.get("regulariser") == "entropy" and family.head == "ridge":
        reason = "`entropy` makes a choice of class surer, and this task estimates numbers"
        return reason, "`consistency` or `squared_output`"
    is_ours = issubclass(method.Knobs, ClassWeightKnobs)
    if is_ours and knobs["class_weight"] == "balanced" and family.head != "class_means":
        return "`class_weight` is for classification and tagging", "`class_weight: none`"
    return None
