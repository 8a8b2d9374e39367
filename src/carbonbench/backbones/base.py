"""A model, offered as capabilities."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from carbonbench.core.types import Support
from carbonbench.metering.ledger import Ledger

if TYPE_CHECKING:
    from carbonbench.backbones.meta.learnable import Learnable


class Backbone(ABC):
    # Whether what it has `learned` holds parts of the support's inputs, which an export says.
    quotes_examples = False

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    @abstractmethod
    def begin_episode(self, support: Support) -> None:
        """Forgets the last episode, however it ended. Runs inside the metered window."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """JSON for the log: `tokenizer`, `recipe`, `flop_estimator` and `path`."""

    def rotate(self, angle: float, rank: int, layer: int | str | None, seed: int) -> None:
        """The capability `rotate`: turns one layer's activations by `angle` degrees from now on.

        `layer` counts blocks from 1. None is the middle one, and `output` the final embeddings.
        """
        raise NotImplementedError(f"{type(self).__name__} has no hidden layer to rotate.")

    def learnable(self, per_word: bool, device: str) -> "Learnable":
        """The capability `learnable`: by default, a small head over its frozen embeddings."""
        from carbonbench.backbones.meta.learnable_head import LearnableHead

        encoder: Any = self
        rows_of = encoder.embed_tokens if per_word else lambda some: encoder.embed(some)[:, None]
        return LearnableHead(rows_of, self.ledger, device)

    def notes(self) -> dict[str, Any]:
        """JSON on what this episode's inputs went through, such as how many were cut."""
        return {}

    def forget_notes(self) -> None:  # noqa: B027
        """A deployed model is in one episode for good, and its notes must not pile up."""

    def learned(self) -> Any:
        """All that this episode has changed in it, as JSON with NumPy arrays in it."""
        return None

    def recall(self, learned: Any) -> None:  # noqa: B027
        """Puts it back as it was at `learned`, in place of `begin_episode` and of any training."""


def as_inputs(given: Iterable[Any], kind: type, what: str) -> list[Any]:
    """Checks a plug-in's argument."""
    inputs = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not inputs or not all(isinstance(item, kind) for item in inputs):
        raise TypeError(f"The inputs must be a list of one or more {what}, not {given!r:.60}.")
    return inputs


def as_texts(given: Iterable[str], what: str) -> list[str]:
    """Checks a plug-in's argument. One string would otherwise pass as a list of characters."""
    texts = list(given)
    if isinstance(given, str) or not texts or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"The {what} must be a list of one or more strings, not {given!r:.60}.")
    return texts
