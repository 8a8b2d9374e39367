"""From a frozen setup to a method with its knobs, backbone, context and memory."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self, cast

from carbonbench.backbones import registry as backbones
from carbonbench.backbones.base import Backbone
from carbonbench.backbones.hosted.reply import Messages, Reply
from carbonbench.backbones.spec import BackboneSpec, Runtime
from carbonbench.core import artefacts
from carbonbench.core.errors import UserError
from carbonbench.core.startup import collector_paused
from carbonbench.core.store import Store
from carbonbench.families.registry import FAMILIES
from carbonbench.harness.records import TrainLog
from carbonbench.harness.worker.delivery import shift_backbone
from carbonbench.harness.worker.messages import AskService
from carbonbench.metering.ledger import Ledger
from carbonbench.metering.profile import Profile
from carbonbench.methods.base import Context, Method
from carbonbench.methods.common.gain_score import GainScore
from carbonbench.methods.common.indexing import Indexing
from carbonbench.methods.common.knobs import build_knobs, resources_hash
from carbonbench.methods.common.members import Composite
from carbonbench.methods.registry import LoadedMethod, load_method
from carbonbench.retrieval.corpus import STORED, Corpus
from carbonbench.retrieval.memory import Memory
from carbonbench.study.specs import Cell, MemorySpec, Setup, Training


@collector_paused()
def build_method(
    setup: Setup,
    family: str,
    ledger: Ledger,
    index: bytes | None = None,
    members: Sequence[Method] = (),
) -> Method:
    """Without ready `members` it sets any up itself, though with no artefact."""
    if not members:
        members = [build_method(own, family, ledger) for own in setup.members]
        for member in members:
            member.setup()
    return assemble_method(unchanged_class(setup), setup, family, ledger, index, members=members)


def ready_method(cell: Cell, ledger: Ledger, backbone: Backbone | None = None) -> Method:
    """Set up, with its members, and with the artefacts and memories that the study stored."""
    members = [ready_method(own, ledger) for own in cell.members]
    cls = load_method(cell.setup.method).cls
    method = assemble_method(cls, cell.setup, cell.family, ledger, None, backbone, members)
    if backbone is None and not members:
        shift_backbone(method.backbone, cell.draws)
    method.setup()
    if cell.training:
        method.load_artefact(artefacts.decode(stored_artefact(cell.training, Store())))
    return method


def unchanged_class(setup: Setup) -> type[Method]:
    """For a job. It may have waited for days, and its key stands for the files as they were."""
    loaded = load_method(setup.method)
    if changed := changed_parts(setup, loaded):
        raise UserError(
            f"Its {changed[0]} changed after this run started.",
            "Run the study again, to run what is there now.",
        )
    return loaded.cls


def runtime_of(hardware: Profile) -> Runtime:
    return Runtime(
        hardware.device,
        hardware.precision,
        hardware.threads,
        hardware.batch_tokens,
        hardware.fast_paths,
    )


def assemble_method(
    cls: type[Method],
    setup: Setup,
    family: str,
    ledger: Ledger,
    index: bytes | None = None,
    backbone: Backbone | None = None,
    members: Sequence[Method] = (),
) -> Method:
    """Its own `setup` has not run yet, and that of its `members` has.

    `index` stands in for its memory's stored one, and `backbone` for loading that anew.
    """
    hardware, method = setup.hardware, cls()
    method.knobs = build_knobs(cls, setup.knobs)
    method.context = Context(FAMILIES[family], hardware.device, ledger)
    runtime = runtime_of(hardware)
    load = _load_encoder if isinstance(method, Indexing) else backbones.load
    method.backbone = backbone or (setup.backbone and load(setup.backbone, runtime, ledger))
    if setup.memory:
        memory = _open_memory(setup.memory, family, method.backbone, runtime, ledger, index)
        method.context = replace(method.context, memory=memory)
    if isinstance(method, Composite):
        method.take(members)
    if hardware.device == "cuda":
        ledger.synchronize = _synchronize_cuda
    return GainScore(method) if setup.scores_gain else method


def changed_parts(setup: Setup, loaded: LoadedMethod) -> list[str]:
    """The files that are no longer what its key stands for, such as `method code`."""
    found: dict[str, object] = {
        "method code": loaded.code,
        "templates": resources_hash(loaded.cls, build_knobs(loaded.cls, setup.knobs)),
    }
    models = {"model": setup.backbone, "memory's model": setup.memory and setup.memory.encoder}
    edited = [part for part, spec in models.items() if spec and backbones.is_edited(spec)]
    return [part for part, now in found.items() if now != setup.keyed.get(part)] + edited


def stored_artefact(training: Training, store: Store) -> bytes:
    what = "memory's index" if training.memory_split else "training on dev"
    if (log := TrainLog.recall(store, training.address)) is None:
        raise UserError(f"Its {what} is not in {store.root}.", "Run the study again.")
    if log.error is not None:
        raise UserError(f"Its {what} failed: {log.error}", "")
    return log.artefact(training, store)


def connect(backbone: Any, ask: Callable[[AskService], Reply]) -> None:
    """Sends a hosted backbone's requests to the gateway, wherever that runs."""

    def send(messages: Messages, max_tokens: int, repeat: int) -> Reply:
        if (phase := backbone.ledger.open_phase) is None:
            raise UserError("A hosted model answers only within `adapt` and `evaluate`.", "")
        return ask(AskService(messages, max_tokens, repeat, phase))

    backbone.send = send


def _synchronize_cuda() -> None:
    """Also for a plug-in that uses the GPU without a backbone."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()


class _UnbuiltMemory:
    """Its episodes fail, and the study goes on."""

    def __init__(self, error: str) -> None:
        self._error = error

    def for_client(self, channel: object) -> Self:
        return self

    def __getattr__(self, name: str) -> Any:
        raise UserError(f"Building its memory's index failed: {self._error}", "")


def _open_memory(
    spec: MemorySpec,
    family: str,
    backbone: Any,
    runtime: Runtime,
    ledger: Ledger,
    built: bytes | None,
) -> Memory:
    """`built` stands in for the stored artefact."""
    if built is None:
        if (log := TrainLog.read(Store(), spec.index.address)).error is not None:
            return cast(Memory, _UnbuiltMemory(log.error))
        built = log.artefact(spec.index, Store())
    stored, index = artefacts.decode(built), None
    encoder = backbone if spec.shares_backbone else _load_encoder(spec.encoder, runtime, ledger)
    if stored["index"]:
        # After torch, if that is to be loaded at all: each brings its own OpenMP.
        from carbonbench.retrieval.index import Index

        index = Index.restore(stored["index"], runtime.device)

    def embed(inputs: list[Any]) -> Any:
        return encoder.embed(inputs, True)

    sharing = (spec.shares_backbone, spec.gives_features, spec.same_encoder)
    return Memory(spec.settings, Corpus(**stored[STORED]), index, embed, family, ledger, *sharing)


def _load_encoder(spec: BackboneSpec | None, runtime: Runtime, ledger: Ledger) -> Any:
    if spec and spec.kind == "tfidf":
        from carbonbench.retrieval.hashed_ngrams import HashedNgrams

        return HashedNgrams(ledger)
    return spec and backbones.load(spec, runtime, ledger)
