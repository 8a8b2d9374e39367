"""A memory that the server holds, as a client meets it. Keys and items cross the channel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from carbonbench.core import media
from carbonbench.core.inputs import Audio, ImageText
from carbonbench.core.types import Support
from carbonbench.metering.channel import Channel
from carbonbench.retrieval.retrieved import Retrieved, Vectors
from carbonbench.retrieval.settings import MemorySettings, Request

# From a support, a request, a seed, and the vectors of the support and of the queries.
Search = Callable[[Support, Request, int, Vectors, Vectors], Retrieved]


class _Message(TypedDict):
    request: dict[str, Any]
    seed: int
    classes: list[str]
    class_keys: list[str]
    support_vectors: Vectors
    query_vectors: Vectors
    labels: list[Any]


def on_server(search: Search, channel: Channel, settings: MemorySettings) -> Search:
    """`search`, asked by a client. It sends vectors, and no input of its own."""
    record: dict[str, Any] = {}  # the harness's log of the items, and no message

    def ask(
        support: Support, request: Request, seed: int, known: Vectors, asked: Vectors
    ) -> Retrieved:
        message = _Message(
            request=request.model_dump(include=set(Request.model_fields), exclude_defaults=True),
            seed=seed,
            classes=support.classes,
            class_keys=support.class_keys,
            support_vectors=known,
            query_vectors=asked,
            labels=support.labels if _reads_labels(request, settings.kind) else [],
        )
        reply, keys = channel.ask(serve, message), known if asked is None else asked
        return replace(
            Retrieved(**reply),
            inputs=list(map(_as_seen, reply["inputs"])),
            support_vectors=known,
            keys=reply.get("keys", None if request.keys_from == "none" else keys),
            record=record,
        )

    def serve(sent: _Message) -> dict[str, Any]:
        nonlocal record
        support = Support([], sent["labels"], sent["classes"], class_keys=sent["class_keys"])
        vectors = sent["support_vectors"], sent["query_vectors"]
        found = search(support, Request(**sent["request"]), sent["seed"], *vectors)
        record = found.record
        return {
            "inputs": list(map(_as_sent, found.inputs)),
            "labels": found.labels,
            "other_classes": found.other_classes,
            "vectors": found.vectors,
            **({"keys": found.keys} if settings.perturbs_keys else {}),
        }

    return ask


def _reads_labels(request: Request, kind: str) -> bool:
    """Whether the server needs the support's class means."""
    return kind == "unlabelled" or request.realign or request.weights == "fisher"


def _as_sent(given: Any) -> Any:
    if isinstance(given, str):
        return given
    if isinstance(given, tuple):
        return np.array(given)
    if isinstance(given, ImageText):
        return _as_sent(given.image) | {"text": given.text}
    kind = "audio" if isinstance(given, Audio) else "image"
    return {"kind": kind, "file": np.frombuffer(media.encode(given), np.uint8)}


def _as_seen(sent: Any) -> Any:
    if isinstance(sent, str):
        return sent
    if isinstance(sent, np.ndarray):
        return tuple(sent.tolist())
    decoded = media.decode(sent["kind"], sent["file"].tobytes())
    return ImageText(decoded, sent["text"]) if "text" in sent else decoded
