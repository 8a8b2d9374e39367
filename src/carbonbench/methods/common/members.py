"""A method that is made of other entries of its study, its members, which run in its own job."""

import copy
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from carbonbench.backbones.capabilities import Description, Episodic, described_together
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.metering.ledger import COUNTERS, Ledger
from carbonbench.methods.base import KnobValues, Method, StateT


class AdaptedMethod(NamedTuple):
    """A method with its state. Its backbone holds only the last fit."""

    method: Method
    state: Any

    @classmethod
    def fit(cls, method: Method, support: Support, seed: int) -> Self:
        """On a copy of the method, as in an episode of its own."""
        own = begun(copy.copy(method), support, seed)
        return cls(own, own.adapt(support, seed))

    def predict(self, inputs: list[Any], support: Support, seed: int) -> Predictions:
        """Checked against the support's classes."""
        queries = Queries(inputs)
        returned = self.method.evaluate(queries, self.state, seed)
        return self.method.context.family.check(returned, support, queries)


def begun(method: Method, support: Support, seed: int) -> Method:
    """Ready to adapt, as at an episode's start."""
    seed_global_generators(seed)
    if method.backbone is not None:
        method.backbone.begin_episode(support)
    return method


class MemberBackbones(Episodic):
    """Stands for the members' backbones, where the harness deals with a method's one."""

    spec = BackboneSpec("members", "members", {}, {}, uses_torch=False)

    def __init__(self, members: Sequence[Method], ledger: Ledger) -> None:
        self._each = [own.backbone for own in members if own.backbone is not None]
        self._are_counted = all(own.backbone is not None or own.model_free for own in members)
        self.ledger = ledger

    def begin_episode(self, support: Support) -> None:
        for backbone in self._each:
            backbone.begin_episode(support)
        if not self._are_counted:  # The others' counts would pass for the whole.
            self.ledger.make_unknown(COUNTERS)

    def describe(self) -> Description:
        return described_together({own.spec.label: own.describe() for own in self._each})

    def notes(self) -> dict[str, int]:
        total = Counter[str]()
        for backbone in self._each:
            total.update(backbone.notes())
        return dict(total)

    def forget_notes(self) -> None:
        for backbone in self._each:
            backbone.forget_notes()

    @property
    def send(self) -> Any:
        """That of the one hosted model."""
        return self._hosted().send

    @send.setter
    def send(self, send: Any) -> None:
        self._hosted().send = send

    def _hosted(self) -> Any:
        return next(backbone for backbone in self._each if backbone.spec.service)


class Composite(Method[MemberBackbones, StateT]):
    """Each member has its own knobs, backbone, memory and training, and all share one ledger.

    It has a config for each combination of its members' configs. Their keys enter its own, and
    their names do not.
    """

    version = 1
    # The knob that lists the members, by the names of their entries.
    member_knob: ClassVar[str]

    members: Sequence[Method]
    # The `input_keys` of rows that a member met in its training or holds in its memory. Only an
    # export's support has any.
    trained_on: frozenset[bytes] = frozenset()

    @classmethod
    def tracks(cls, knobs: KnobValues) -> set[str]:
        return {"independent"}

    def take(self, members: Sequence[Method]) -> None:
        """They are set up apart from it."""
        self.members, self.backbone = members, MemberBackbones(members, self.context._ledger)
        needs = tuple(dict.fromkeys(need for own in members for need in own.needs))
        vars(self).update(needs=needs, model_free=all(own.model_free for own in members))

    @abstractmethod
    def judge(self) -> Method:
        """After `adapt`: the adapted member by whose features an input is out of scope."""

    @abstractmethod
    def vouches(self, inputs: Sequence[Any]) -> np.ndarray:
        """After `adapt`: which inputs are so plainly in scope that the judge need not see them."""
