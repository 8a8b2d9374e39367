"""What a method is. Built-in methods and users' plug-ins both subclass `Method`."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol

from typing_extensions import TypeVar

from carbonbench.backbones.kinds import FITTED
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.inputs import Modality
from carbonbench.core.plugins import is_built_in
from carbonbench.core.types import Predictions, Queries, Support
from carbonbench.episodes.dev import Dev
from carbonbench.episodes.settings import Sampling
from carbonbench.families.base import Family
from carbonbench.metering.ledger import Ledger

if TYPE_CHECKING:  # These import NumPy, which a method may do without.
    from carbonbench.metering.channel import Channel
    from carbonbench.retrieval.memory import Memory
    from carbonbench.runtime.predict import Embeds, Head

# Without them a class is unchecked, as is the harness, which runs any method.
BackboneT = TypeVar("BackboneT", default=Any)
StateT = TypeVar("StateT", default=Any)
_KnobsT = TypeVar("_KnobsT", covariant=True)
# A config's knobs as JSON, with their defaults. Each method has its own.
KnobValues = Mapping[str, Any]
# Why a config cannot run, and what to use instead.
Obstacle = tuple[str, str] | None
# The values of a knob `order` under which demonstrations come in a random one.
DRAWN_ORDERS = ("random", "interleaved")


@dataclass(frozen=True)
class Context:
    """What the harness offers a method."""

    family: Family
    device: str
    _ledger: Ledger
    memory: "Memory | None" = None  # where the knob `memory` or `retrieved` asks for one
    channel: "Channel | None" = None  # on a client of the federated track

    def declare(self, *, flops: float | None = None, params: int | None = None) -> None:
        """Bills arithmetic and trained parameters that lie outside any backbone."""
        given = {"flops": flops, "params": params}
        amounts = {cost: amount for cost, amount in given.items() if amount is not None}
        for cost, amount in amounts.items():
            if not 0 <= amount < math.inf:
                raise ValueError(f"'{cost}' cannot be {amount!r}. Declare a number from 0 up.")
        self._ledger.declare(**amounts)
        # What the built-in code that a plug-in extends declares is not the plug-in's own.
        if not is_built_in(sys._getframe(1).f_globals.get("__name__", "")):
            self._ledger.own_costs.update(amounts)

    def note(self, **figures: float | Callable[[], float]) -> None:
        """Logs figures of this episode that no backbone sees.

        The proxy cost reads `retrieved`, `pool`, `demonstrations`, `rank` and `steps`. Gates read
        `shift_score`, `support_loss` and `weight_distance`.
        """
        self._ledger.note(**figures)

    def noted(self, name: str) -> float | None:
        return self._ledger.noted(name)


@dataclass(frozen=True)
class DevUse:
    """What `Method.prepare` reads, which is checked before any job and keys its artefact."""

    # How many dev episodes it draws. With none, the task's shape does not enter the key.
    episodes: int = 0
    # Settings such as `ways`, `shots` and `queries`, where they are not to be the task's.
    shape: Mapping[str, Any] = field(default_factory=dict)
    # Knobs that it does not read. It meets them at their defaults, and their configs share it.
    ignores: tuple[str, ...] = ()
    # A sentence that joins the fix, where the dev split cannot serve.
    fix: str = ""
    # It only tries out episodes like the task's own, shifted alike, and can do without. So
    # `prepare` does not run on hold-outs, nor where dev episodes cannot stand for the task's.
    rehearses: bool = False


@dataclass(frozen=True)
class Situation:
    """What a plan knows of a config's task and backbone."""

    family: Family
    modality: Modality
    sampling: Sampling
    backbone: BackboneSpec | None
    members: Sequence["Situation"] = ()  # of a method that is made of other entries

    @property
    def prompted(self) -> bool:
        return bool(self.backbone and "generate" in self.backbone.capabilities)

    @property
    def hosted(self) -> str | None:
        """The backbone's name, if it is a hosted model."""
        return self.backbone.name if self.backbone and self.backbone.service else None

    @property
    def fitted(self) -> str | None:
        """The backbone's kind, if its features are fitted to each support."""
        return self.backbone.kind if self.backbone and self.backbone.kind in FITTED else None


class _HasKnobs(Protocol[_KnobsT]):
    @property
    def Knobs(self) -> type[_KnobsT]: ...


class _InstanceOfKnobs(Protocol):
    """Tells a type checker that `self.knobs` is of the class `self.Knobs`."""

    def __get__(self, method: _HasKnobs[_KnobsT], owner: object) -> _KnobsT: ...

    def __set__(self, method: object, knobs: Any) -> None: ...


class Method(ABC, Generic[BackboneT, StateT]):
    """Learns from a support set, then predicts queries.

    For a type checker, subclass `Method[CanEmbed, State]`: what it calls on its backbone, and what
    `adapt` returns.

    Each episode gets a shallow copy of the instance that `setup` prepared, so an attribute that
    is set during an episode does not reach the next.
    """

    # A built-in class is keyed by its own number and those of its bases, and not by its source.
    # Raise it in the class whose code would give other predictions or costs. That outdates every
    # subclass too. tests/methods/test_golden_methods.py tells when.
    version: ClassVar[int] = 1
    # A pydantic model that checks the knobs. `backbone` is the harness's, and needs no field.
    Knobs: ClassVar[Any] = None
    # The backbone capabilities that it calls, checked before any job. `features` and `prompting`
    # stand for whichever the task's family uses.
    needs: ClassVar[tuple[str, ...]] = ()
    # It picks among classes, so it cannot serve regression or generation.
    needs_classes: ClassVar[bool] = False
    # It can predict from an empty support, so it serves `shots: 0`.
    zero_shot: ClassVar[bool] = False
    # It runs no model, so its tokens are 0 rather than unknown.
    model_free: ClassVar[bool] = False
    # It computes on `context.device` without a backbone, so it needs the study's GPU.
    needs_device: ClassVar[bool] = False
    # False for a gate's score, whose predictions only stand in, and so pass no threshold.
    answers_queries: ClassVar[bool] = True
    # It moves weights by steps, which a PAC-Bayes gate weighs.
    tunes: ClassVar[bool] = False
    # The knob that trades cost for utility. The report warns when it is not swept.
    main_knob: ClassVar[str | None] = None
    # For a method of several parts: each part's knob, with the value that drops the part.
    parts: ClassVar[KnobValues] = {}

    # The harness sets these three before `setup`, so a subclass's `__init__` takes no arguments.
    knobs: _InstanceOfKnobs
    backbone: BackboneT
    context: Context

    # A class method's `knobs` are `KnobValues`, or else an instance of the subclass's own `Knobs`.

    @classmethod
    def needs_with(cls, knobs: KnobValues) -> tuple[str, ...]:
        """The capabilities whose versions enter the key, where the knobs decide which it calls."""
        return cls.needs

    @classmethod
    def obstacle(cls, knobs: KnobValues, family: Family) -> Obstacle:
        """Why these knobs cannot serve the family, and what to use instead. It stops the study."""
        return None

    @classmethod
    def misfit(cls, knobs: KnobValues, situation: Situation) -> Obstacle:
        """As `obstacle`, from all that the plan knows. It is asked first without the backbone."""
        return cls.obstacle(knobs, situation.family)

    @classmethod
    def defaults_in(cls, situation: Situation) -> KnobValues:
        """The knobs whose defaults depend on the task or the backbone."""
        return {}

    @classmethod
    def params_vary(cls, situation: Situation) -> bool:
        """Whether episodes of one shape can train different numbers of parameters."""
        # A prompt that has nothing to show trains none.
        prompt_tuned = "trainable" in cls.needs and situation.prompted
        return prompt_tuned and not situation.family.shows_every_example

    @classmethod
    def untried(cls, configs: Sequence[KnobValues]) -> Iterator[str]:
        """What a study's configs of it leave out, so that its frontier may do it an injustice."""

        def values(knob: str) -> set[str]:
            return {repr(knobs[knob]) for knobs in configs if knob in knobs}

        if cls.main_knob and len(values(cls.main_knob)) == 1:
            yield f"the main knob, `{cls.main_knob}`, is not swept. Give it several values."
        if (orders := values("order")) and orders.isdisjoint(map(repr, DRAWN_ORDERS)):
            yield "demonstrations come in no random order. Add `order: random` to the grid."
        for knob, dropped in cls.parts.items():
            if repr(dropped) not in values(knob):
                yield f"no config has `{knob}: {dropped}`, so that part's worth is unknown."

    @classmethod
    def tracks(cls, knobs: KnobValues) -> set[str]:
        """The tracks that it can run on. A task of any other is refused before any job."""
        updates = cls.update is not Method.update
        return {"independent", "federated"} | ({"continual"} if updates else set())

    @classmethod
    def resources(cls, knobs: Any) -> Mapping[str, str | bytes]:
        """The content of files that these knobs make it read, which enters the key."""
        return {}

    @classmethod
    def outside_resources(cls, knobs: Any) -> list[str]:
        """The corpora, models and tools that it uses besides its backbone and the task's data.

        A closed study refuses them, and an open one must list each. By default they are its
        `resources`, less a prompt's wording and plug-ins' code.
        """
        own = ("template", "selector", "score")
        return [name for name in cls.resources(knobs) if name not in own]

    @classmethod
    def is_transductive(cls, knobs: Any) -> bool:
        """Whether a query's prediction may depend on the other queries. The report says so."""
        return False

    @classmethod
    def uses_unlabelled(cls, knobs: Any) -> bool:
        """Whether these knobs need `support.unlabelled`. A task that has none is then refused."""
        return False

    @classmethod
    def first_pass(cls, knobs: KnobValues) -> Mapping[str, KnobValues] | None:
        """The pass over the support that `adapt` begins with, if a gate's score may share it.

        For `family.features(self.backbone, support.inputs, unit)` on frozen weights, that is
        {"features": {"normalise": unit}}.
        """
        return None

    @classmethod
    def dev_use(cls, knobs: Any) -> DevUse | None:
        """None if these knobs need no `prepare`."""
        return None if cls.prepare is Method.prepare else DevUse()

    def setup(self) -> None:
        """Runs once a worker, as start-up. It sees no episode."""

    def prepare(self, dev: Dev) -> Any:
        """Returns an artefact: JSON with NumPy arrays in it, which is stored for all episodes.

        It runs after `setup`, in a job of its own, and its cost is reported as `offline`.
        """
        raise NotImplementedError

    def load_artefact(self, artefact: Any) -> None:
        """Runs after `setup` in each worker that runs episodes, as start-up."""
        self.artefact = artefact

    @abstractmethod
    def adapt(self, support: Support, seed: int) -> StateT:
        """Returns the state that `evaluate` needs."""

    def adapt_leaving_out(
        self, support: Support, seed: int, groups: Sequence[int] | None = None
    ) -> tuple[StateT, Predictions] | None:
        """The state of `adapt`, and what a fit without each example predicts for it.

        Examples with one number in `groups` are left out together. Without a closed form it
        returns None, having done no work, and the caller must refit.
        """
        return None

    def explicit(self, state: StateT, encoder: "Embeds") -> "Head | None":
        """`evaluate` as arrays over `encoder`, which stands for the backbone, if they can say it.

        The head's scores are the rows that `Family.predict` takes.
        """
        return None

    def carry(self, state: StateT) -> Any:
        """On the continual track: the part of the state that is kept for the block's next episode.

        Nothing else is, and its size as bytes is limited. It may hold None, numbers, text, bytes,
        NumPy arrays, lists, tuples, sets, dicts, inputs and `Support`s.
        """
        return state

    def update(self, state: Any, support: Support, seed: int) -> StateT:
        """Takes the place of `adapt` after a block's first episode. `state` is what was carried."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, queries: Queries, state: StateT, seed: int) -> Predictions | Iterable[Any]:
        """Returns one label a query, or `Predictions`."""
