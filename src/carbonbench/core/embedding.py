"""The capabilities that give features. They lie here so that a family can name what it calls."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Matrix: TypeAlias = "NDArray[np.floating[Any]]"


class CanEmbed(Protocol):
    @abstractmethod
    def embed(self, inputs: Iterable[Any], unit: bool = True) -> Matrix:
        """[inputs, width], with rows of unit length unless `unit` is false."""


class CanEmbedTokens(Protocol):
    @abstractmethod
    def embed_tokens(self, texts: Iterable[str], unit: bool = True) -> list[Matrix]:
        """For each text, [words, width]. Single spaces part its words."""
