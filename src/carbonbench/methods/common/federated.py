"""What a method is on the federated track, where its clients talk to a server."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from carbonbench.core.settings import Settings
from carbonbench.core.types import Support
from carbonbench.metering.channel import Conversation
from carbonbench.metering.messages import compressed
from carbonbench.methods.base import Method


class FederatedMethod(Method):
    """Each client runs `adapt` and `evaluate` on a copy of its own, and the server `aggregate`.

    All share one backbone, which is reset whenever another of them takes its turn.
    """

    version = 1

    @classmethod
    def tracks(cls, knobs: Mapping[str, Any]) -> set[str]:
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
    """The size of each value in a message, in both directions."""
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


class SharingMethod(FederatedMethod):
    """What the built-in federated methods share: the three modes, and compression."""

    version = 1
    Knobs: ClassVar[Any] = SharingKnobs

    @classmethod
    def rounds(cls, knobs: Any) -> int:
        return int(knobs.mode != "local")

    def exchange(self, message: Any) -> Conversation:
        if self.knobs.mode == "local":
            return self.aggregate([message])  # a federation of one
        return (yield from self.context.channel.exchange(message))

    def compressed(self, values: Any) -> Any:
        return compressed(values, self.knobs.bits, self.knobs.keep)
