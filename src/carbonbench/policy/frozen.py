"""`gates/<name>.json`: a gate as dev left it, with all that is needed to run it live."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.store import refuse_newer
from carbonbench.policy.rules import Evidence, Rule

FORMAT = 1
FOLDER = "gates"
GateKind = Literal["threshold", "analytic", "pac_bayes"]


class Member(BaseModel):
    """A config of the study, as a gate's score or one of its actions."""

    name: str  # of its entry under `methods`
    config: str
    # module:Class or file.py:Class. Another tool's log does not say.
    method: str | None = None
    knobs: dict[str, Any] = {}  # the defaults and the backbone included
    # Whether it begins with the score's own first pass, which is then made only once.
    shares_score: bool = False
    tunes: bool = False

    @property
    def label(self) -> str:
        return self.name if self.config == "default" else f"{self.name} ({self.config})"


class FrozenGate(BaseModel):
    format: int = FORMAT
    name: str
    kind: GateKind
    cost: str
    score: Member | None
    actions: list[Member]
    # By the gate's config, such as `lambda=0.01`. A rule's actions index `actions`.
    rules: dict[str, Annotated[Rule, Field(discriminator="kind")]]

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

    def choose(
        self,
        config: str,
        *,
        seed: int,
        support_size: int,
        score: float | None = None,
        fits: Sequence[tuple[float | None, float | None]] = (),
    ) -> int:
        """The action for one episode.

        For PAC-Bayes, `fits` holds each action's support loss and squared distance, or two Nones.
        """
        both = np.array(fits or [(None, None)] * len(self.actions), dtype=float).T[:, None]
        sizes, seeds = np.array([support_size]), np.array([seed])
        evidence = Evidence(np.array([score], dtype=float), sizes, seeds, *both)
        return int(self.rule(config).choose(evidence)[0])
