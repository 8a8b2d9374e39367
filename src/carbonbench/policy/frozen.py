"""`gates/<name>.json`: a gate as dev left it, with all that is needed to run it live."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.store import refuse_newer
from carbonbench.policy.members import Member, ScoreMember, with_score_list
from carbonbench.policy.rules import Evidence, Rule, is_read

FORMAT = 2  # In 1, a gate had one score.
FOLDER = "gates"
GateKind = Literal["regression", "threshold", "analytic", "pac_bayes"]


class FrozenGate(BaseModel):
    format: int = FORMAT
    name: str
    kind: GateKind
    cost: str
    scores: list[ScoreMember]
    actions: list[Member]
    # By the gate's config, such as `lambda=0.01`. A rule's numbers index these two lists.
    rules: dict[str, Annotated[Rule, Field(discriminator="kind")]]

    _upgraded = model_validator(mode="before")(with_score_list)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = json.loads(path.read_bytes())
            refuse_newer(data["format"], FORMAT, path)
            return cls.model_validate(data)
        except (OSError, ValueError, KeyError, TypeError):
            cause = "This frozen gate is missing or cannot be read."
            raise UserError(cause, "Run the study again.", path) from None

    def rule(self, config: str) -> Rule:
        if config not in self.rules:
            cause = f"The gate '{self.name}' has no config '{config}'."
            raise UserError(cause, suggest(config, self.rules))
        return self.rules[config]

    def reads(self, config: str, seed: int) -> list[int]:
        """The scores that one episode needs."""
        return np.flatnonzero(is_read(self.rule(config), self._evidence(seed, 0, {}, ()))).tolist()

    def choose(
        self,
        config: str,
        *,
        seed: int,
        support_size: int,
        scores: Mapping[int, float],
        fits: Sequence[tuple[float | None, float | None]] = (),
    ) -> int:
        """The action for one episode.

        For PAC-Bayes, `fits` holds each action's support loss and squared distance, or two Nones.
        """
        return int(self.rule(config).choose(self._evidence(seed, support_size, scores, fits))[0])

    def _evidence(
        self,
        seed: int,
        support_size: int,
        scores: Mapping[int, float],
        fits: Sequence[tuple[float | None, float | None]],
    ) -> Evidence:
        both = np.array(fits or [(None, None)] * len(self.actions), dtype=float).T[:, None]
        values = np.array([[scores.get(at) for at in range(len(self.scores))]], dtype=float)
        return Evidence(values, np.array([support_size]), np.array([seed]), *both)
