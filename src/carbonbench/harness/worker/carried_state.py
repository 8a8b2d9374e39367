"""What a method carries to its next episode, as the bytes that count against the limit.

It is an artefact (JSON with arrays), in which each value that JSON would alter is tagged with its
type. So `update` gets back exactly what was carried, and reading it runs no code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from carbonbench.core import artefacts
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Audio, ImageText
from carbonbench.core.types import Support

_PLAIN = (type(None), bool, int, float, str, np.ndarray)
# By type: its tag's parts from a value, and the value from them.
_TAGGED: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    dict: (lambda value: [list(pair) for pair in value.items()], dict),
    tuple: (list, tuple),
    set: (list, set),
    bytes: (lambda value: np.frombuffer(value, np.uint8), np.ndarray.tobytes),
    Support: (vars, lambda parts: Support(**parts)),
    Audio: (vars, lambda parts: Audio(**parts)),
    ImageText: (vars, lambda parts: ImageText(**parts)),
    Image.Image: (np.array, Image.fromarray),
}
_BUILDERS = {kind.__name__: build for kind, (_, build) in _TAGGED.items()}


def encode(state: Any) -> bytes:
    return artefacts.encode(_tagged(state))


def decode(content: bytes) -> Any:
    return _untagged(artefacts.decode(content))


def _tagged(value: Any) -> Any:
    # By exact type, since a subclass such as Counter would come back as something else.
    kind = type(value)
    if kind in _PLAIN or isinstance(value, np.generic):
        return value
    if kind is list:
        return list(map(_tagged, value))
    if kind not in _TAGGED:
        raise UserError(
            f"The state cannot be carried to the next episode, as it holds a {kind.__name__}.",
            "Build it of plain dicts, lists, tuples, sets, text, numbers, NumPy arrays, inputs and "
            "`Support`s, or define `carry` to pick those out of it.",
        )
    return {kind.__name__: _tagged(_TAGGED[kind][0](value))}


def _untagged(value: Any) -> Any:
    if isinstance(value, dict):
        ((tag, parts),) = value.items()
        return _BUILDERS[tag](_untagged(parts))
    return list(map(_untagged, value)) if isinstance(value, list) else value
