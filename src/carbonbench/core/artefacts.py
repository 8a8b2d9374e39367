"""What `Method.prepare` may return, as bytes: JSON with NumPy arrays anywhere in it.

The file is safetensors, so reading one runs no code. Its tensor `json` holds all but the arrays.
"""

import json
from pathlib import Path
from typing import Any

from carbonbench.core.errors import UserError
from carbonbench.core.store import refuse_newer

FORMAT = 1
_ARRAY = "__array__"


def encode(artefact: Any) -> bytes:
    import numpy as np
    from safetensors.numpy import save

    arrays: dict[str, Any] = {}

    def set_apart(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
            raise TypeError(f"it holds a {type(value).__name__}: {value!r:.60}")
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := str(len(arrays))] = np.asarray(value, order="C")
        return {_ARRAY: name}

    try:
        text = json.dumps({"format": FORMAT, "artefact": artefact}, default=set_apart)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The artefact cannot be stored, as {error}.",
            "Build it of dicts, lists, text, numbers and NumPy arrays of numbers.",
        ) from None
    return save({**arrays, "json": np.frombuffer(text.encode(), np.uint8)})


def decode(content: bytes) -> Any:
    from safetensors.numpy import load

    return _joined(load(content))


def mapped(path: Path) -> Any:
    """As `decode`, with read-only arrays that are read from the file only where they are used."""
    import numpy as np

    content = np.memmap(path, mode="r").view(np.ndarray)
    # The format: the header's length, a header of JSON, and the arrays. Its library copies them.
    start = 8 + int.from_bytes(content[:8], "little")
    arrays = {}
    for name, own in json.loads(content[8:start].tobytes()).items():
        kind, (first, last) = own["dtype"], own["data_offsets"]
        dtype = "?" if kind == "BOOL" else f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        arrays[name] = content[start + first : start + last].view(dtype).reshape(own["shape"])
    return _joined(arrays)


def _joined(arrays: dict[str, Any]) -> Any:
    stored = json.loads(
        arrays.pop("json").tobytes(),
        object_hook=lambda part: arrays[part[_ARRAY]] if part.keys() == {_ARRAY} else part,
    )
    refuse_newer(stored["format"], FORMAT, "an artefact")
    return stored["artefact"]
