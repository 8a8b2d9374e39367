"""SimpleShot across clients: each sends its classes' sums once, and the server adds them up."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from carbonbench.backbones.capabilities import CanEmbed
from carbonbench.core.settings import Positive
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.families.base import FEATURES, Family
from carbonbench.metering.channel import Conversation
from carbonbench.methods.base import KnobValues, Obstacle
from carbonbench.methods.common.federated import SharingKnobs, SharingMethod
from carbonbench.methods.common.linear import Linear, linear_head, unit_length
from carbonbench.methods.common.own_arithmetic import replaced_steps
from carbonbench.methods.common.sparse import features_of, times
from carbonbench.runtime.predict import Embeds, Head, Term

# How far the sums can move when one example, of unit length, is replaced by any other.
SENSITIVITY = 2.0
Share = Annotated[float, Field(strict=True, gt=0, lt=1)]
State = tuple[np.ndarray, Support]  # means of [width, questions, options]


class SharedMeans(SharingMethod[CanEmbed]):
    version = 1
    needs = (FEATURES,)
    needs_classes = True

    class Knobs(SharingKnobs):
        # Chosen on dev episodes of Banking77 and xSID, with MiniLM.
        blend: Share = 0.1
        """In `hybrid`, the weight of the cosine to a client's own means."""
        epsilon: Annotated[Positive, Field(ge=1e-3, le=1e3)] | None = None
        """Each client adds Gaussian noise to what it sends, for (epsilon, delta) differential
        privacy."""
        delta: Share = 1e-5
        """That guarantee's delta."""

        @model_validator(mode="after")
        def _each_has_an_effect(self) -> Self:
            given = self.model_dump(exclude_defaults=True)
            for knob, works, needs in (
                ("blend", self.mode == "hybrid", "`mode: hybrid`"),
                ("epsilon", self.mode != "local", "a mode that sends messages"),
                ("delta", self.epsilon, "`epsilon`"),
            ):
                if knob in given and not works:
                    raise ValueError(f"`{knob}` needs {needs}. Set that, or drop it.")
            return self

    @classmethod
    def privacy(cls, knobs: Knobs) -> tuple[float, float] | None:
        return (knobs.epsilon, knobs.delta) if knobs.epsilon else None

    @classmethod
    def obstacle(cls, knobs: KnobValues, family: Family) -> Obstacle:
        if knobs["epsilon"] and family.per_word:
            return "its noise hides one row of features, and a sentence has many", "no `epsilon`"
        return None

    def setup(self) -> None:
        knobs = self.knobs
        self.noise = knobs.epsilon and SENSITIVITY * noise_scale(knobs.epsilon, knobs.delta)

    def adapt(self, support: Support, seed: int) -> Conversation:
        features = features_of(self, support.inputs)
        own = times(features.T, np.array(self.context.family.targets(support), features.dtype))
        self.context.declare(flops=2 * features.size * own[0].size + 3 * own.size)
        total = yield from self.exchange(self.compressed(self._noised(own, seed)))
        means = unit_length(total, axis=0)
        if self.knobs.mode == "hybrid":
            self.context.declare(flops=6 * own.size)
            means = (1 - self.knobs.blend) * means + self.knobs.blend * unit_length(own, axis=0)
        return means, support

    def aggregate(self, messages: list[np.ndarray]) -> Any:
        self.context.declare(flops=(len(messages) - 1) * messages[0].size)
        return self.compressed(np.sum(messages, axis=0, dtype=float))

    def evaluate(self, queries: Queries, state: State, seed: int) -> Predictions:
        means, support = state
        features = features_of(self, queries.inputs)
        self.context.declare(flops=2 * features.size * means[0].size)
        cosines = times(features, means)
        return self.context.family.decode(cosines.tolist(), support, queries, logits=True)

    def explicit(self, state: State, encoder: Embeds) -> Head | None:
        if replaced_steps(type(self)):
            return None
        return linear_head(Term(encoder, None), Linear(state[0]), self.context.family, logits=True)

    def _noised(self, sums: np.ndarray, seed: int) -> np.ndarray:
        if not self.noise:
            return sums
        self.context.declare(flops=2 * sums.size)
        rng = np.random.default_rng([seed, self.context.channel.client])
        return sums + rng.normal(0, self.noise, sums.shape)


def noise_scale(epsilon: float, delta: float) -> float:
    """The least standard deviation for a sensitivity of 1 (Balle and Wang, 2018)."""
    from scipy.optimize import brentq
    from scipy.special import log_ndtr

    def excess(sigma: float) -> float:
        near, far = 1 / (2 * sigma) - epsilon * sigma, -1 / (2 * sigma) - epsilon * sigma
        return math.exp(log_ndtr(near)) - math.exp(epsilon + log_ndtr(far)) - delta

    return brentq(excess, 1e-4, 1e6)
