"""The knob that weighs uneven classes, for the methods that minimise a loss."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from carbonbench.core.settings import Settings
from carbonbench.families.balance import balancing_weights
from carbonbench.families.base import Family


class ClassWeightKnobs(Settings):
    class_weight: Literal["none", "balanced"] = "none"
    """With `balanced`, each class weighs the same in the loss however few its rows, as in
    scikit-learn."""


def is_balanced(knobs: Any) -> bool:
    """A plug-in's knobs may lack it, or mean something else by it."""
    return isinstance(knobs, ClassWeightKnobs) and knobs.class_weight == "balanced"


def row_weights(knobs: Any, targets: np.ndarray) -> np.ndarray | None:
    """[rows], from [rows, 1, classes]. None where all weigh the same."""
    if not is_balanced(knobs):
        return None
    classes = targets[:, 0].argmax(axis=1).tolist()
    weights = balancing_weights(classes)
    return np.array([weights[own] for own in classes])


def class_weight_obstacle(
    method: Any, knobs: Mapping[str, Any], family: Family
) -> tuple[str, str] | None:
    is_ours = issubclass(method.Knobs or object, ClassWeightKnobs)
    if is_ours and knobs.get("class_weight") == "balanced" and family.head != "class_means":
        return "`class_weight` is for classification and tagging", "`class_weight: none`"
    return None
