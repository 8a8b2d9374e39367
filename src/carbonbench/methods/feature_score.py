"""A shift score that is read from the support's frozen features."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import StrictBool

from carbonbench.backbones.capabilities import CanEmbed
from carbonbench.core.settings import Positive
from carbonbench.core.types import Support
from carbonbench.families.base import FEATURES
from carbonbench.methods.base import KnobValues
from carbonbench.methods.common.score_job import DEFAULTS, ScoreJob, ScoreKnobs
from carbonbench.retrieval.shift_scores import Embedded


class FeatureScore(ScoreJob[CanEmbed]):
    version = 1
    needs = (FEATURES,)

    class Knobs(ScoreKnobs):
        reads = FEATURES
        score: str = DEFAULTS[FEATURES]
        """A shift score that reads features, or your own as `file.py:Class`."""
        rho: Positive | None = None
        """The ridge's penalty for each row. Default: a total of 1."""
        normalise: StrictBool = True
        """Features have unit length."""
        unlabelled: StrictBool = True
        """Whether the score may read the unlabelled support."""

    @classmethod
    def first_pass(cls, knobs: KnobValues) -> dict[str, KnobValues]:
        return {FEATURES: {"normalise": knobs["normalise"]}}

    def adapt(self, support: Support, seed: int) -> tuple[Support, np.ndarray]:
        return support, self._features(support.inputs)

    def seen(self, state: tuple[Support, np.ndarray]) -> Embedded:
        def embed(inputs: list[Any]) -> np.ndarray:
            return self._features(inputs).astype(float)

        (support, features), context = state, self.context
        if not self.knobs.unlabelled:
            support = replace(support, unlabelled=[])
        return Embedded(
            support, features.astype(float), embed, context.declare, context.family, self.knobs.rho
        )

    def _features(self, inputs: list[Any]) -> np.ndarray:
        return self.context.family.features(self.backbone, inputs, self.knobs.normalise)
