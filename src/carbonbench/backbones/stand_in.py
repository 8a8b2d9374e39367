"""What a frozen config is given in place of its backbone, so that equal work need not recur."""

import hashlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from carbonbench.backbones.base import Backbone, learnable_head
from carbonbench.backbones.capabilities import Description, MetaNetwork
from carbonbench.backbones.kinds import KINDS
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core import media
from carbonbench.core.inputs import Audio, ImageText
from carbonbench.metering.ledger import Ledger

KEY_BYTES = 8
TRUNCATED = "truncated_inputs"


class StandIn(ABC):
    """It answers the calls for features. Any other attribute is the backbone's own.

    A method that has reached for one may have changed the model, so all later calls are computed.
    """

    def __init__(self, spec: BackboneSpec, runtime: Runtime, ledger: Ledger) -> None:
        """A subclass calls it last: any new attribute after this is set on the backbone."""
        self.spec, self.name, self.runtime, self.ledger = spec, spec.name, runtime, ledger
        self._truncated: set[bytes] = set()
        self._exposed = False

    def embed(self, inputs: Iterable[Any], unit: bool = True) -> Any:
        return self._call("embed", inputs, unit)

    def learnable(self, per_word: bool, device: str) -> MetaNetwork:
        """A head reads its features through this stand-in."""
        if KINDS[self.spec.kind].learns_itself:
            return self.__getattr__("learnable")(per_word, device)
        return learnable_head(self, per_word, device)

    def notes(self) -> dict[str, int]:
        notes = self._own_notes()
        if TRUNCATED in notes:
            notes[TRUNCATED] = max(notes[TRUNCATED], len(self._truncated))
        return notes

    @abstractmethod
    def describe(self) -> Description: ...

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not self._may_have(name):
            raise AttributeError(f"The backbone has no attribute '{name}'.")
        if name == "embed_tokens":
            return lambda texts, unit=True: self._call(name, texts, unit)
        if name == "embed_sparse":
            return lambda texts: self._call(name, texts)
        found = getattr(self._backbone(), name)
        self._exposed = True
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        if "_exposed" not in vars(self) or name in vars(self) or hasattr(type(self), name):
            vars(self)[name] = value
        else:
            setattr(self._backbone(), name, value)
            self._exposed = True

    @abstractmethod
    def _backbone(self) -> Backbone: ...

    @abstractmethod
    def _may_have(self, name: str) -> bool: ...

    @abstractmethod
    def _own_notes(self) -> dict[str, int]: ...

    @abstractmethod
    def _answer(self, name: str, inputs: list[Any], *options: bool) -> Any: ...

    def _call(self, name: str, inputs: Any, *options: bool) -> Any:
        # The backbone says what is wrong with anything but a list of inputs.
        if self._exposed or isinstance(inputs, str) or not isinstance(inputs, Iterable):
            return self._compute(name, inputs, *options)
        return self._answer(name, list(inputs), *map(bool, options))

    def _compute(self, name: str, inputs: Any, *options: bool) -> Any:
        return getattr(self._backbone(), name)(inputs, *options)


class Wrapper(StandIn):
    """A stand-in for a backbone that is loaded already."""

    _real: Backbone

    def describe(self) -> Description:
        return self._real.describe()

    def _backbone(self) -> Backbone:
        return self._real

    def _may_have(self, name: str) -> bool:
        return hasattr(self._real, name)

    def _own_notes(self) -> dict[str, int]:
        return self._real.notes()


def truncated(backbone: Backbone, name: str, inputs: list[Any]) -> list[bool]:
    """Of each input, whether the call that was just made read only a part of it."""
    if name == "embed" and backbone.notes().get(TRUNCATED):
        return backbone.truncates(inputs)
    return [False] * len(inputs)


def input_keys(inputs: list[Any]) -> list[bytes] | None:
    """By content, since a method may have changed what it was given. None unless all are inputs."""
    try:
        return list(map(_key, inputs)) or None
    except (TypeError, AttributeError):
        return None


def _key(given: Any) -> bytes:
    return hashlib.blake2b(_content(given), digest_size=KEY_BYTES).digest()


# For unmetered episodes, where hashing a text would take longer than looking it up.
text_key = lru_cache(2**16)(_key)


def _content(given: Any) -> bytes:
    if isinstance(given, str):
        return b"t" + given.encode(errors="surrogatepass")
    if isinstance(given, ImageText):
        return b"p" + _content(given.image) + _content(given.text)
    if isinstance(given, Audio):
        return f"a{media.content_of(given)}".encode()
    if hasattr(given, "getpalette"):  # a PIL image
        return f"i{media.content_of(given.convert('RGB'))}".encode()
    return b"f" + array("d", given).tobytes()
