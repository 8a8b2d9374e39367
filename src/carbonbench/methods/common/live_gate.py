"""A frozen gate, run for real: it scores the support, and then runs only the action it chose."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.methods.base import Method
from carbonbench.methods.common.shared_work import SharedPass
from carbonbench.methods.score_jobs import ScoreJob
from carbonbench.policy.frozen import FrozenGate
from carbonbench.policy.rules import fitted_by


class FittedAction(NamedTuple):
    method: Method
    state: Any


class TakenAction(NamedTuple):
    action: int
    score: float
    adapted: FittedAction


class Deliberation(NamedTuple):
    action: int
    score: float
    fitted: dict[int, FittedAction]  # the actions that the rule had to fit first
    shared: SharedPass


class LiveGate(Method[None, TakenAction]):
    """Its parts are set up already."""

    def __init__(
        self, gate: FrozenGate, config: str, score: ScoreJob, actions: Mapping[int, Method]
    ) -> None:
        """`actions` holds those that this config's rule can choose, by their place in the gate."""
        self.gate, self.config, self.score, self.actions = gate, config, score, actions
        self.knobs, self.backbone, self.context = None, None, score.context

    def adapt(self, support: Support, seed: int) -> TakenAction:
        action, score, fitted, shared = self.decide(support, seed)
        return TakenAction(
            action, score, fitted.get(action) or self._adapt(action, support, seed, shared)
        )

    def decide(self, support: Support, seed: int) -> Deliberation:
        shared, job = SharedPass(), copy.copy(self.score)
        seed_global_generators(seed)
        job.backbone.begin_episode(support)
        job.backbone = shared.making(job.backbone)
        score = job.measure(job.adapt(support, seed))

        adapted: dict[int, FittedAction] = {}
        fits: list[tuple[float | None, float | None]] = [(None, None)] * len(self.gate.actions)
        for action in fitted_by(self.gate.rule(self.config)):
            self.context.note(support_loss=math.nan, weight_distance=math.nan)
            adapted[action] = self._adapt(action, support, seed, shared)
            fits[action] = self.context.noted("support_loss"), self.context.noted("weight_distance")

        size = len(support.inputs)
        action = self.gate.choose(self.config, seed=seed, support_size=size, score=score, fits=fits)
        return Deliberation(action, score, adapted, shared)

    def evaluate(self, queries: Queries, state: TakenAction, seed: int) -> Predictions:
        method, member = state.adapted.method, self.gate.actions[state.action]
        returned = method.evaluate(queries, state.adapted.state, seed)
        found = returned if isinstance(returned, Predictions) else Predictions(returned)
        notes = method.backbone.notes() if method.backbone is not None else {}
        choice = {"method": member.name, "config": member.config, "score": state.score}
        return replace(found, artefacts={**notes, **(found.artefacts or {}), "gate": choice})

    def _adapt(self, action: int, support: Support, seed: int, shared: SharedPass) -> FittedAction:
        """As in the action's own job, less the pass that the score has made for it."""
        method, shares = copy.copy(self.actions[action]), self.gate.actions[action].shares_score
        seed_global_generators(seed)
        if method.backbone is not None and method.backbone is not self.score.backbone:
            method.backbone.begin_episode(support)
        if shares:
            method.backbone = shared.reusing(method.backbone)
        return FittedAction(method, method.adapt(support, seed))
