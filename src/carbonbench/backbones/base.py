"""The class that every backbone derives from, and checks of what a plug-in passes to one."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import threadpool_limits

from carbonbench.backbones.capabilities import CanEmbed, CanLearn, Episodic, MetaNetwork
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.metering.ledger import Ledger

if TYPE_CHECKING:
    from carbonbench.runtime.predict import Embeds

Input = TypeVar("Input")


class Backbone(Episodic):
    """A subclass also inherits the protocol of each capability that it offers.

    Each of those calls runs in a `ledger.span`, and bills its tokens and FLOPs by `ledger.count`.
    """

    def __init__(self, spec: BackboneSpec, runtime: Runtime, ledger: Ledger) -> None:
        self.spec, self.name, self.runtime, self.ledger = spec, spec.name, runtime, ledger
        threadpool_limits(runtime.threads)
        self.load()

    def load(self) -> None:
        """Reads its model, once a worker. `files.hub.folder_of(self.spec)` holds any files."""

    def truncates(self, inputs: Sequence[Any]) -> list[bool]:
        """Of each input, whether `embed` counts it under the note `truncated_inputs`."""
        return [False] * len(inputs)

    def portable(self) -> "Embeds | None":
        """What it embeds with, if a portable export can hold that."""
        return None

    def stop_metering(self) -> None:
        """No later episode is metered, so it may keep between them whatever saves time."""


class LearnableByHead(Backbone, CanEmbed, CanLearn):
    """Offers `learnable` as a small head over its frozen embeddings."""

    def learnable(self, per_word: bool, device: str) -> MetaNetwork:
        return learnable_head(self, per_word, device)


def learnable_head(encoder: Any, per_word: bool, device: str) -> MetaNetwork:
    """Over a backbone or its stand-in. A study is checked for `embed_tokens` if it needs that."""
    from carbonbench.backbones.meta.learnable import LearnableHead

    rows_of = encoder.embed_tokens if per_word else lambda some: encoder.embed(some)[:, None]
    return LearnableHead(rows_of, encoder.ledger, device, encoder.runtime.fast_paths)


def as_inputs(given: Iterable[Any], kind: type[Input], what: str) -> list[Input]:
    inputs = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not inputs or not all(isinstance(item, kind) for item in inputs):
        raise TypeError(f"The inputs must be a list of one or more {what}, not {given!r:.60}.")
    return inputs


def as_texts(given: Iterable[str], what: str) -> list[str]:
    """One string would otherwise pass as a list of characters."""
    texts = list(given)
    if isinstance(given, str) or not texts or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"The {what} must be a list of one or more strings, not {given!r:.60}.")
    return texts


def check_max_tokens(given: int) -> None:
    if type(given) is not int or given < 1:
        raise TypeError(f"max_tokens must be a whole number from 1 up, not {given!r}.")
