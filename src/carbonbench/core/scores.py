"""A method's scores as one string, since their digits take longer to write than most heads do."""

import struct
from array import array
from base64 import b64decode, b64encode
from itertools import chain

Scores = list[list[float]]  # [queries, classes]


def pack_scores(scores: Scores) -> str:
    """In single precision where that loses nothing, as with most models."""
    values = list(chain.from_iterable(scores))
    kind = "f" if array("f", values).tolist() == values else "d"
    packed = b64encode(struct.pack(f"<{len(values)}{kind}", *values)).decode()
    return f"{kind} {len(scores[0])} {packed}"


def unpack_scores(stored: str | Scores | None) -> Scores | None:
    """A store of format 1 holds them as they are."""
    if not isinstance(stored, str):
        return stored
    kind, width, packed = stored.split(" ")
    return list(map(list, struct.iter_unpack(f"<{width}{kind}", b64decode(packed))))
