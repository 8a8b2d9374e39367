"""An example's input, as it is stored and as a method sees it.

| Modality     | Stored           | A method sees                |
| ------------ | ---------------- | ---------------------------- |
| `text`       | `str`            | `str`                        |
| `features`   | tuple of floats  | the same                     |
| `image`      | `Media`          | an RGB `PIL.Image`           |
| `audio`      | `Media`          | `Audio`                      |
| `image_text` | `Media` and text | `ImageText`                  |
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeGuard

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from PIL.Image import Image

Modality = Literal["text", "features", "image", "audio", "image_text"]
MediaKind = Literal["image", "audio"]


class Media(NamedTuple):
    kind: MediaKind
    content: str  # the hash of its pixels or samples, however the file was named or encoded
    text: str = ""  # what goes with an image


Stored = str | tuple[float, ...] | Media


@dataclass(frozen=True)
class Audio:
    samples: "NDArray[np.float32]"  # mono, in [-1, 1]
    rate: int


@dataclass(frozen=True)
class ImageText:
    image: "Image"
    text: str


def is_features(given: Stored) -> TypeGuard[tuple[float, ...]]:
    return not isinstance(given, str | Media)


def stored_input(from_json: Any) -> Stored:
    """JSON keeps a tuple as a list."""
    if isinstance(from_json, str):
        return from_json
    return Media(*from_json) if isinstance(from_json[0], str) else tuple(from_json)
