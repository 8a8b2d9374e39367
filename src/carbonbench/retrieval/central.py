"""A memory that the server holds, as a client meets it. Keys and items cross the channel."""

from dataclasses import replace
from typing import Any

import numpy as np

from carbonbench.core import media
from carbonbench.core.inputs import Audio, ImageText
from carbonbench.core.types import Queries, Support
from carbonbench.metering.channel import Channel
from carbonbench.retrieval.memory import Memory
from carbonbench.retrieval.retrieved import Retrieved
from carbonbench.retrieval.settings import Request


class CentralMemory:
    """It stands in for `Memory`. The client embeds, so that no input of its own is sent."""

    def __init__(self, memory: Memory, channel: Channel) -> None:
        self._memory, self._channel, self.settings = memory, channel, memory.settings
        self.shares_backbone, self.gives_features = memory.shares_backbone, memory.gives_features
        self.same_encoder = memory.same_encoder

    def retrieve(
        self,
        support: Support,
        request: Request | int,
        seed: int,
        queries: Queries | None = None,
        support_vectors: np.ndarray | None = None,
        query_vectors: np.ndarray | None = None,
    ) -> Retrieved:
        request = request if isinstance(request, Request) else Request(retrieved=request)
        if not request.retrieved:
            return Retrieved()
        known, asked = self._memory.vectors(
            support, request, queries, support_vectors, query_vectors
        )
        message = {
            "request": request.model_dump(include=set(Request.model_fields), exclude_defaults=True),
            "seed": seed,
            "classes": support.classes,
            "class_keys": support.class_keys,
            "support_vectors": known,
            "query_vectors": asked,
            "labels": support.labels if _reads_labels(request, self.settings.kind) else [],
        }
        reply = self._channel.ask(self._serve, message)
        keys = known if asked is None else asked
        return replace(
            Retrieved(**reply),
            inputs=list(map(_as_seen, reply["inputs"])),
            support_vectors=known,
            keys=reply.get("keys", None if request.keys_from == "none" else keys),
            record=self._record,
        )

    def _serve(self, message: dict[str, Any]) -> dict[str, Any]:
        support = Support(
            [], message["labels"], message["classes"], class_keys=message["class_keys"]
        )
        request = Request(**message["request"])
        vectors = message["support_vectors"], message["query_vectors"]
        found = self._memory.retrieve(support, request, message["seed"], None, *vectors)
        self._record = found.record  # the harness's log of these items, and no message
        return {
            "inputs": list(map(_as_sent, found.inputs)),
            "labels": found.labels,
            "other_classes": found.other_classes,
            "vectors": found.vectors,
            **({"keys": found.keys} if self.settings.key_noise else {}),
        }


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
