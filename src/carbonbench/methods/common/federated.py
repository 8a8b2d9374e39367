"""What a method is on the federated track, where its clients talk to a server."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from carbonbench.core.settings import PositiveCount, Settings
from carbonbench.core.types import Support
from carbonbench.metering.channel import Channel, Conversation
from carbonbench.metering.messages import compressed
from carbonbench.methods.base import BackboneT, Context, KnobValues, Method

Train = Callable[[np.ndarray, int], np.ndarray]  # from weights and a number of steps


class ClientContext(Context):
    """Tells a type checker that there is a channel."""

    channel: Channel


class FederatedMethod(Method[BackboneT]):
    """Each client runs `adapt` and `evaluate` on a copy of its own, and the server `aggregate`.

    All share one backbone, which is reset whenever another of them takes its turn.
    """

    version = 1
    context: ClientContext

    @classmethod
    def tracks(cls, knobs: KnobValues) -> set[str]:
        return {"federated"}

    @classmethod
    def rounds(cls, knobs: Any) -> int:
        """The most exchanges that a client makes. It is checked before any job, and enforced."""
        return 1

    @classmethod
    def privacy(cls, knobs: Any) -> tuple[float, float] | None:
        """The (epsilon, delta) with which all that a client sends hides any one of its examples.

        The harness takes it on trust. None claims nothing.
        """
        return None

    @abstractmethod
    def adapt(self, support: Support, seed: int) -> Conversation:
        """On a client, with its share. A round is `yield from self.context.channel.exchange(...)`.

        Every client has the same seed.
        """

    @abstractmethod
    def aggregate(self, messages: list[Any]) -> Any:
        """On the server, once a round. Returns the reply that each sender gets."""


class SharingKnobs(Settings):
    mode: Literal["server", "hybrid", "local"] = "server"
    """After sharing, `hybrid` adapts to a client's own examples. `local` sends nothing."""
    bits: Literal[32, 16, 8, 4] = 32
    """The size of each value in a message, in both directions. What rounding and `keep` lose is not
    carried to the next round."""
    keep: Annotated[float, Field(strict=True, gt=0, le=1)] = 1.0
    """The share of a message's values that is sent, the largest."""

    @model_validator(mode="after")
    def _has_messages(self) -> Self:
        if self.mode == "local" and (self.bits, self.keep) != (32, 1):
            raise ValueError(
                "`mode: local` sends nothing, so `bits` and `keep` have no effect. Drop them. "
                "`grid` may be a list of maps."
            )
        return self


class SharingMethod(FederatedMethod[BackboneT]):
    """What the built-in federated methods share: the three modes, and compression."""

    version = 1
    Knobs = SharingKnobs

    @classmethod
    def rounds(cls, knobs: Any) -> int:
        return int(knobs.mode != "local")

    def exchange(self, message: Any) -> Conversation:
        if self.knobs.mode == "local":
            return self.aggregate([message])  # a federation of one
        return (yield from self.context.channel.exchange(message))

    def compressed(self, values: Any) -> Any:
        return compressed(values, self.knobs.bits, self.knobs.keep)


class AveragingKnobs(SharingKnobs):
    rounds: PositiveCount = 4
    """How often the clients' changes are averaged."""


class FedAvg(SharingMethod[BackboneT]):
    """Federated averaging (McMahan et al., 2017): clients train, and the server averages."""

    version = 1
    tunes = True
    main_knob = "rounds"
    Knobs = AveragingKnobs

    @classmethod
    def rounds(cls, knobs: Any) -> int:
        return 0 if knobs.mode == "local" else knobs.rounds

    def averaged(self, values: np.ndarray, train: Train, steps: int, examples: int) -> Conversation:
        """Returns the weights that this client ends with. All start from the same `values`.

        Only their changes are sent, which bear compression better than weights do.
        """
        rounds = self.knobs.rounds
        if self.knobs.mode == "local":
            return train(values, rounds * steps)
        for _ in range(rounds):
            update = self.compressed(train(values, steps) - values)
            values = values + (yield from self.exchange({"update": update, "examples": examples}))
            self.context.declare(flops=2 * values.size)
        return train(values, steps) if self.knobs.mode == "hybrid" else values

    def aggregate(self, messages: list[dict[str, Any]]) -> Any:
        updates, sizes = (
            [message[part] for message in messages] for part in ("update", "examples")
        )
        self.context.declare(flops=2 * len(updates) * updates[0].size)
        return self.compressed(np.average(updates, axis=0, weights=sizes))
