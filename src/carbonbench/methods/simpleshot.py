"""SimpleShot (Wang et al., 2019): the class whose mean embedding is nearest by cosine."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import StrictBool

from carbonbench.core.types import Support
from carbonbench.methods.base import KnobValues, Obstacle, Situation
from carbonbench.methods.common.class_names import has_text_tower, names_as_support, names_obstacle
from carbonbench.methods.common.linear import Linear, LinearKnobs, LinearMethod, unit_length
from carbonbench.methods.common.sparse import Features, stacked, times


class SimpleShot(LinearMethod[Features]):
    version = 1
    needs_classes = True
    zero_shot = True

    class Knobs(LinearKnobs):
        names: StrictBool | Literal["only"] | None = None
        """Each class's name and description is one more example of it, and `only` ignores the
        shots. Default: true on a CLIP-style backbone, or with `shots: 0`."""

    @classmethod
    def defaults_in(cls, situation: Situation) -> KnobValues:
        suits = has_text_tower(situation.backbone) and situation.family.labels_are_classes
        return {"names": True} if suits or situation.sampling.shots == 0 else {}

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
        if knobs["names"] is False and situation.sampling.shots == 0:
            return "with no shots and no `names`, it has nothing to go by", "`names: true`"
        if knobs["names"] and knobs["pairs"]:
            return "a name is no pair of texts", "shots, and no `names`"
        obstacle = names_obstacle(situation) if knobs["names"] else None
        return obstacle or super().misfit(knobs, situation)

    @classmethod
    def first_pass(cls, knobs: KnobValues) -> Mapping[str, KnobValues] | None:
        return None if knobs["names"] == "only" else super().first_pass(knobs)

    @classmethod
    def params_vary(cls, situation: Situation) -> bool:
        """Class means train nothing, though a subclass may."""
        return cls is not SimpleShot and super().params_vary(situation)

    def adapt(self, support: Support, seed: int) -> Any:
        if not self.knobs.names:
            return super().adapt(support, seed)
        if self.knobs.names == "only":
            support = replace(support, inputs=[], labels=[])
        caption = has_text_tower(getattr(self.backbone, "spec", None))
        named = names_as_support(support, self.context.family, caption)
        features = stacked([self.features(own.inputs) for own in (support, named) if own.inputs])
        inputs, labels = support.inputs + named.inputs, support.labels + named.labels
        return self.learn(replace(support, inputs=inputs, labels=labels), features, seed)

    def fit(self, features: Features, targets: np.ndarray) -> Linear:
        """Each option's mean, at unit length. One with no example has a cosine of 0."""
        sums = times(features.T, targets.astype(features.dtype))
        self.context.declare(flops=2 * features.size * targets[0].size + 3 * sums.size)
        return Linear(unit_length(sums, axis=0))

    def apply(self, linear: Linear, features: Features) -> np.ndarray:
        if not self.knobs.normalise:
            features = self._at_unit_length(features)
        return super().apply(linear, features)

    def _rescales(self, moved: bool) -> bool:
        return moved or not self.knobs.normalise
