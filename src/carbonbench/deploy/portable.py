"""A fitted head and its encoders as a portable folder, which `runtime/predict.py` reads."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import fields
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from carbonbench.core.errors import UserError
from carbonbench.runtime import predict as runtime
from carbonbench.runtime.predict import Embeds, Graph, Head, NGrams, Part, Scorer, Sparse, Term

REQUIREMENTS, ENCODERS = "requirements.txt", "encoders"
# A larger array of doubles is stored in single precision.
LARGE = 2**16
# Between a method's scores and those of its arrays, which sum in another order and precision.
TOLERANCE = 1e-3


def check_scores(of_arrays: np.ndarray, of_method: np.ndarray) -> None:
    if not np.allclose(of_arrays, of_method, TOLERANCE, TOLERANCE):
        cause = "Its head, as arrays, gives other scores than its `evaluate`."
        raise UserError(cause, "Mend its `explicit`, or have that return None.")


def scorer_of(head: Head, encoder: Embeds, means: np.ndarray | None) -> Scorer:
    """`means` are [classes, width], of the encoder's rows at unit length."""
    if means is None:
        return Scorer(head)
    if not isinstance(encoder, NGrams):
        return Scorer(head, Head([Term(encoder, means.T)]))
    ngrams, classes = np.nonzero(means.T)  # A class has few of all the n-grams.
    starts = ngrams.searchsorted(np.arange(means.shape[1] + 1)).astype(np.int32)
    sparse = Sparse(means[classes, ngrams], classes.astype(np.int32), starts, len(means))
    return Scorer(head, Head([Term(encoder, sparse)]))


def write_scorer(scorer: Part, folder: Path) -> None:
    """With the runtime, and the libraries that it needs for this model."""
    parts = parts_of(scorer)
    arrays: dict[str, np.ndarray] = {}

    def stored(value: Any, name: str) -> Any:
        if isinstance(value, Part):
            return {"part": parts.index(value)}
        if isinstance(value, np.ndarray):
            is_large = value.size > LARGE and value.dtype == np.float64
            arrays[name] = np.asarray(value, np.float32 if is_large else None, order="C")
            return {"array": name}
        if isinstance(value, Path):
            (folder / ENCODERS).mkdir(exist_ok=True)
            shutil.copyfile(value, folder / (file := f"{ENCODERS}/{name}{value.suffix}"))
            return {"file": file}
        if isinstance(value, list | tuple) and any(isinstance(item, Part) for item in value):
            return [stored(item, f"{name}.{at}") for at, item in enumerate(value)]
        if isinstance(value, list | tuple | dict):
            return {"json": value}
        return value.item() if isinstance(value, np.generic) else value

    listed = [
        [type(part).__name__, {name: stored(own, f"{at}.{name}") for name, own in _fields(part)}]
        for at, part in enumerate(parts)
    ]
    (folder / runtime.MODEL).write_text("[\n" + ",\n".join(map(json.dumps, listed)) + "\n]\n")
    (folder / runtime.ARRAYS).write_bytes(save(arrays))
    shutil.copyfile(runtime.__file__, folder / "predict.py")
    # Only patch releases: tokenizers 1.0, for one, has no `encode`.
    lines = (f"{name}~={version}\n" for name, version in libraries_of(scorer).items())
    (folder / REQUIREMENTS).write_text("".join(lines))


def libraries_of(scorer: Part) -> dict[str, str]:
    """With their versions here, which are those that it was checked on."""
    names = {"numpy", "safetensors"}.union(*(part.requires for part in parts_of(scorer)))
    return {name: metadata.version(name).partition("+")[0] for name in sorted(names)}


def parts_of(part: Part) -> list[Part]:
    """Each once, and after those that it holds."""
    held = [own if isinstance(own, list | tuple) else [own] for _, own in _fields(part)]
    inner = [parts_of(own) for own in chain(*held) if isinstance(own, Part)]
    return [*dict.fromkeys(chain(*inner)), part]


def _fields(part: Any) -> Iterator[tuple[str, Any]]:
    for field in fields(part):
        if not (isinstance(part, Graph) and field.name == "threads"):
            yield field.name, getattr(part, field.name)
