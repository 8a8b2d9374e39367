"""A message as bytes: JSON with NumPy arrays in it, which may be quantised or sparse."""

import math
from typing import Any

import numpy as np

from carbonbench.core import artefacts
from carbonbench.core.errors import UserError

BITS = (32, 16, 8, 4)
BLOCK = 256  # values that share a scale
_PACKED = "__packed__"  # holds the array's shape


def encode(message: Any) -> bytes:
    try:
        content = artefacts.encode(message)
    except UserError as error:
        cause = error.cause.replace("artefact cannot be stored", "message cannot be sent")
        raise UserError(cause, error.fix) from None
    _check_keys(message)
    return content


def decode(content: bytes) -> Any:
    return _unpacked(artefacts.decode(content))


def compressed(values: Any, bits: int = 32, keep: float = 1.0) -> Any:
    """Stands for an array in a message, and arrives as one of float32.

    Only the share `keep` of its values is sent, the largest in size, and the rest arrive as 0.
    Under 32 `bits`, each is rounded to one of evenly spaced levels, of which 0 is one.
    """
    if bits not in BITS or not 0 < keep <= 1:
        raise ValueError(f"`bits` must be one of {BITS}, and `keep` above 0 and at most 1.")
    array = np.asarray(values, np.float32)
    if (bits == 32 and keep == 1) or not array.size:
        return array
    if not np.isfinite(array).all():
        raise ValueError("A message holds NaN or infinity, which cannot be compressed.")
    flat, packed = array.ravel(), {_PACKED: list(array.shape)}
    places: dict[str, Any] = {}
    if keep < 1:
        flat, places = _largest(flat, math.ceil(keep * flat.size))
    return packed | places | ({"values": flat} if bits == 32 else _quantised(flat, bits))


def _check_keys(part: Any) -> None:
    """JSON would turn the label 0 into "0", under which the receiver would not look."""
    if isinstance(part, dict):
        for key in (key for key in part if not isinstance(key, str)):
            raise UserError(
                f"The message cannot be sent, as a dict in it has the key {key!r}, and not text.",
                "Make the keys text, or send a list of pairs.",
            )
        part = list(part.values())
    for value in part if isinstance(part, list | tuple) else ():
        _check_keys(value)


def _largest(flat: np.ndarray, count: int) -> tuple[np.ndarray, dict[str, Any]]:
    """With their places, as a bit for each value or an index for each kept, whichever is less."""
    kept = np.zeros(flat.size, bool)
    kept[np.argpartition(np.abs(flat), -count)[-count:]] = True
    if 32 * count < flat.size:
        return flat[kept], {"indices": np.flatnonzero(kept).astype(np.uint32)}
    return flat[kept], {"mask": np.packbits(kept)}


def _quantised(flat: np.ndarray, bits: int) -> dict[str, Any]:
    top = 2 ** (bits - 1) - 1
    scales = np.maximum.reduceat(np.abs(flat), np.arange(0, flat.size, BLOCK)) / np.float32(top)
    steps = np.repeat(np.where(scales > 0, scales, 1), BLOCK)[: flat.size]
    levels = np.rint(flat / steps).clip(-top, top).astype(np.int16 if bits == 16 else np.int8)
    if bits > 4:
        return {"levels": levels, "scales": scales}
    nibbles = np.pad(levels + top, (0, flat.size % 2)).astype(np.uint8)
    return {"nibbles": nibbles[::2] << 4 | nibbles[1::2], "count": flat.size, "scales": scales}


def _unpacked(part: Any) -> Any:
    if isinstance(part, list):
        return list(map(_unpacked, part))
    if not isinstance(part, dict):
        return part
    if _PACKED not in part:
        return {name: _unpacked(value) for name, value in part.items()}
    flat = np.zeros(math.prod(part[_PACKED]), np.float32)
    places = part.get("indices", slice(None))
    if "mask" in part:
        places = np.unpackbits(part["mask"], count=flat.size).astype(bool)
    flat[places] = part["values"] if "values" in part else _dequantised(part)
    return flat.reshape(part[_PACKED])


def _dequantised(part: dict[str, Any]) -> np.ndarray:
    if "nibbles" in part:
        nibbles = np.column_stack([part["nibbles"] >> 4, part["nibbles"] & 15]).ravel()
        levels = nibbles[: part["count"]].astype(np.int8) - 7
    else:
        levels = part["levels"]
    return levels * np.repeat(part["scales"], BLOCK)[: levels.size]
