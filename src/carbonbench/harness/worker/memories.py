"""From a frozen memory and its stored index to what a method finds in `context.memory`."""

from typing import Any

from carbonbench.backbones import registry as backbones
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core import artefacts
from carbonbench.core.errors import UserError
from carbonbench.core.store import Store
from carbonbench.metering.ledger import Ledger
from carbonbench.retrieval.memory import Memory
from carbonbench.retrieval.shelf import Shelf
from carbonbench.study.specs import MemorySpec


class Unbuilt:
    """Its episodes fail, and the study goes on."""

    def __init__(self, error: str) -> None:
        self._error = error

    def for_client(self, channel: Any) -> "Unbuilt":
        return self

    def __getattr__(self, name: str) -> Any:
        raise UserError(f"Building its memory's index failed: {self._error}", "")


def open_memory(
    spec: MemorySpec,
    family: str,
    backbone: Any,
    runtime: Runtime,
    ledger: Ledger,
    built: bytes | None = None,
) -> Memory | Unbuilt:
    """`built` stands in for the stored artefact."""
    if built is None:
        log = Store().read(spec.index.address)
        if log["error"] is not None:
            return Unbuilt(log["error"])
        built = spec.index.files(Store()).read(log["file"])
    stored, index = artefacts.decode(built), None
    encoder = backbone if spec.shares_backbone else load_encoder(spec.encoder, runtime, ledger)
    if stored["index"]:
        # After torch, if that is to be loaded at all: each brings its own OpenMP.
        from carbonbench.retrieval.index import Index

        index = Index.restore(stored["index"], runtime.device)

    def embed(inputs: list[Any]) -> Any:
        return encoder.embed(inputs, True)

    sharing = (spec.shares_backbone, spec.gives_features, spec.same_encoder)
    return Memory(spec.settings, Shelf(**stored["shelf"]), index, embed, family, ledger, *sharing)


def load_encoder(spec: BackboneSpec | None, runtime: Runtime, ledger: Ledger) -> Any:
    if spec and spec.kind == "tfidf":
        from carbonbench.retrieval.hashed_ngrams import HashedNgrams

        return HashedNgrams(ledger)
    return spec and backbones.load(spec, runtime, ledger)
