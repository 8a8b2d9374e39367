"""A frozen gate, run for real: it scores the support, and then runs only the action it chose."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import is_
from typing import Any, NamedTuple

from carbonbench.backbones.runtimes import TORCH
from carbonbench.core.hashing import digest
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.methods.base import Context, KnobValues, Method
from carbonbench.methods.common.gain_score import GainScore
from carbonbench.methods.common.knobs import BACKBONE, RUNTIME
from carbonbench.methods.common.members import AdaptedMethod
from carbonbench.methods.common.score_job import ScoreJob
from carbonbench.policy.frozen import FrozenGate
from carbonbench.policy.members import Member
from carbonbench.policy.rules import fitted_by

_PASSES = ("embed", "embed_tokens", "prime")


@dataclass
class Deliberation:
    """One episode's choice, and the work that it has left behind for the action."""

    support: Support
    seed: int
    action: int = 0
    scores: dict[int, float] = field(default_factory=dict)  # those that the rule read
    fitted: dict[int, AdaptedMethod] = field(default_factory=dict)
    passes: dict[str, "SharedPass"] = field(default_factory=lambda: defaultdict(SharedPass))
    begun: list[Any] = field(default_factory=list)  # backbones, which several parts may share

    def begin(self, part: Method, member: Member) -> Any:
        """A copy of the part, as in its own job, less a pass that another has made for it."""
        own = copy.copy(part)
        seed_global_generators(self.seed)
        if own.backbone is not None and not any(own.backbone is other for other in self.begun):
            own.backbone.begin_episode(self.support)
            self.begun.append(own.backbone)
        if member.first_pass in self.passes:
            own.backbone = self.passes[member.first_pass].reusing(own.backbone)
        return own


class TakenAction(NamedTuple):
    action: int
    scores: dict[int, float]
    adapted: AdaptedMethod


class LiveGate(Method[None, TakenAction]):
    """Its parts are set up already."""

    def __init__(
        self,
        gate: FrozenGate,
        config: str,
        scores: Mapping[int, ScoreJob | GainScore],
        actions: Mapping[int, Method],
        context: Context,
    ) -> None:
        """It has the scores and actions that this config's rule needs, by their places."""
        self.gate, self.config, self.scores, self.actions = gate, config, scores, actions
        self.knobs, self.backbone, self.context = None, None, context

    def adapt(self, support: Support, seed: int) -> TakenAction:
        made = self.decide(support, seed)
        return TakenAction(made.action, made.scores, self._fitted(made.action, made))

    def decide(self, support: Support, seed: int) -> Deliberation:
        made = Deliberation(support, seed)
        for score in self.gate.reads(self.config, seed):
            made.scores[score] = self._measured(score, made)
        fits: list[tuple[float | None, float | None]] = [(None, None)] * len(self.gate.actions)
        for action in fitted_by(self.gate.rule(self.config)):
            self.context.note(support_loss=math.nan, weight_distance=math.nan)
            self._fitted(action, made)
            fits[action] = self.context.noted("support_loss"), self.context.noted("weight_distance")
        made.action = self.gate.choose(
            self.config, seed=seed, support_size=len(support.inputs), scores=made.scores, fits=fits
        )
        return made

    def evaluate(self, queries: Queries, state: TakenAction, seed: int) -> Predictions:
        method, member = state.adapted.method, self.gate.actions[state.action]
        returned = method.evaluate(queries, state.adapted.state, seed)
        found = returned if isinstance(returned, Predictions) else Predictions(returned)
        notes = method.backbone.notes() if method.backbone is not None else {}
        scores = {self.gate.scores[at].title: value for at, value in state.scores.items()}
        choice = {"method": member.name, "config": member.config, "scores": scores}
        return replace(found, artefacts={**notes, **(found.artefacts or {}), "gate": choice})

    def _measured(self, score: int, made: Deliberation) -> float:
        member = self.gate.scores[score]
        job = made.begin(self.scores[score], member)
        if member.first_pass and member.first_pass not in made.passes:
            job.backbone = made.passes[member.first_pass].making(job.backbone)
        state = job.adapt(made.support, made.seed)
        if isinstance(job, ScoreJob):
            return job.measure(state)
        value, fitted = job.measure(state)
        made.fitted |= {at: fitted for at, own in enumerate(self.gate.actions) if member.fits(own)}
        return value

    def _fitted(self, action: int, made: Deliberation) -> AdaptedMethod:
        if action not in made.fitted:
            method = made.begin(self.actions[action], self.gate.actions[action])
            made.fitted[action] = AdaptedMethod(method, method.adapt(made.support, made.seed))
        return made.fitted[action]


def pass_name(method: type[Method], knobs: KnobValues) -> str | None:
    """Equal for configs that begin with the same pass over the support.

    The knobs hold every default, and `backbone`.
    """
    first = method.first_pass(knobs)
    return digest([knobs.get(BACKBONE), knobs.get(RUNTIME, TORCH), first])[:8] if first else None


class SharedPass:
    """One episode's first pass, made through `making` and handed to others through `reusing`."""

    def __init__(self) -> None:
        self._made: tuple[str, Any, Any] | None = None  # the call, what it was given, its result

    def making(self, backbone: Any) -> Any:
        def call(name: str, given: Any, *more: Any, **options: Any) -> Any:
            result = getattr(backbone, name)(given, *more, **options)
            self._made = self._made or (name, given, result)
            return result

        return _Intercepted(backbone, call)

    def reusing(self, backbone: Any) -> Any:
        """Only the action's first such call is answered, since it may tune before a later one."""
        waiting = [self._made] if self._made else []

        def call(name: str, given: Any, *more: Any, **options: Any) -> Any:
            if waiting:
                made, of, result = waiting.pop()
                # Images and clips have no plain equality.
                if made == name and (of == given if name == "prime" else _same_items(of, given)):
                    return result
            return getattr(backbone, name)(given, *more, **options)

        return _Intercepted(backbone, call)


class _Intercepted:
    def __init__(self, backbone: Any, call: Callable[..., Any]) -> None:
        self._backbone, self._call = backbone, call

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backbone, name)
        return partial(self._call, name) if name in _PASSES else found


def _same_items(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))
