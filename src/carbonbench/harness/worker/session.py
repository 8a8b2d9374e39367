"""The process in which a method runs. It is sent inputs, and never a query's label."""

import faulthandler
import gc
import json
import mmap
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from carbonbench.backbones import registry as backbones
from carbonbench.backbones import runtimes
from carbonbench.backbones.base import Backbone
from carbonbench.backbones.recorded import RecordedBackbone
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.backbones.table import EmbeddingTable, TableBackbone
from carbonbench.core import artefacts
from carbonbench.core.errors import UserError
from carbonbench.core.plugins import is_built_in
from carbonbench.core.scores import pack_scores
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.source_hash import loaded_shared_code
from carbonbench.core.startup import collector_paused
from carbonbench.core.store import Store
from carbonbench.core.version import __version__
from carbonbench.families.base import InvalidPredictions
from carbonbench.harness.records import TrainLog
from carbonbench.harness.worker import delivery, messages, serving
from carbonbench.harness.worker.building import (
    assemble_method,
    build_method,
    connect,
    runtime_of,
    unchanged_class,
)
from carbonbench.harness.worker.messages import (
    Answer,
    Answered,
    AnsweredBatch,
    Ask,
    Call,
    Derive,
    Describe,
    Done,
    Failure,
    LoadModel,
    NeedsModel,
    Prepare,
    Prepared,
    RunBatch,
    RunEpisode,
    Start,
    StartTrainer,
    Status,
    WorkerFacts,
)
from carbonbench.harness.worker.runner import OverLimit, Runner, make_runner
from carbonbench.harness.worker.train_worker import Trainer
from carbonbench.metering.ledger import BUFFER_BYTES, Ledger
from carbonbench.metering.memory import PeakMemory, release_freed
from carbonbench.methods.base import Method
from carbonbench.methods.common.indexing import Storing
from carbonbench.methods.common.own_arithmetic import after_own_code, own_steps
from carbonbench.study.specs import Cell, Training

_SHARED_CODE = (
    *("backbones/", "episodes/dev", "families/", "harness/worker/", "methods/", "retrieval/"),
    *("metering/channel", "metering/ledger", "metering/messages", "metering/parties"),
)
_LIBRARIES = (
    *("faiss", "numpy", "onnxruntime", "peft", "scipy", "sklearn"),
    *("tokenizers", "torch", "transformers"),
)
_ALLOCATION_FAILURES = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
_StandIn = TypeVar("_StandIn")


class Session:
    """A loaded method. Frozen ones may follow each other on one backbone."""

    _runner: Runner

    def __init__(self, ledger: Ledger, ask: Ask) -> None:
        self._ledger, self._ask, self._memory = ledger, ask, PeakMemory()
        self._trained: TrainLog | None = None
        self._failed_training: str | None = None
        self._backbones: dict[int, Any] = {}  # by the place of each of a cell's leaves
        self._metered = True
        self._handlers: dict[type, Callable[[Any], object]] = {
            Start: self._start,
            LoadModel: self._load_model,
            StartTrainer: self._start_trainer,
            Derive: self._derive,
            Describe: self._describe,
            RunEpisode: self._episode,
            RunBatch: self._batch,
            Prepare: self._prepare,
        }

    def answer(self, call: Call[Any]) -> object:
        try:
            return self._handlers[type(call)](call)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            status = _status(error)
            usable = (status != "oom" or isinstance(error, OverLimit)) and self._device_responds()
            usable = usable and not (isinstance(call, RunEpisode) and self._runner.leftovers())
            return Failure(status, _summary(error), not usable, self._memory.read(), self._calls())

    def _start(self, call: Start) -> Done:
        cell = Cell.model_validate(call.cell)
        self._metered, self._failed_training, self._has_own_steps = call.metered, None, False
        if self._backbones and call.metered:
            release_freed()
        members = []
        for place, own in enumerate(cell.members):
            members.append(member := self._assembled(own, call, place))
            self._set_up(member, own)
        self._method = method = self._assembled(cell, call, 0, members)
        if cell.setup.is_hosted:
            connect(method.backbone, self._ask)
        self._runner = make_runner(method, self._ledger, cell.draws)
        # Single requests are there to be timed, unless their company bears on the answers.
        is_ours = all(is_built_in(own.method) for own in cell.setup.leaves)
        is_alike = is_ours and not method.is_transductive(method.knobs)
        self._runner.query_batch = None if is_alike and not call.metered else cell.setup.query_batch
        self._trained = self._set_up(method, cell)
        return Done()

    @collector_paused()
    def _assembled(
        self, cell: Cell, call: Start, place: int, members: Sequence[Method] = ()
    ) -> Method:
        cls = unchanged_class(cell.setup)
        self._has_own_steps |= bool(own_steps(cls) - {"prepare"})
        backbone = self._ready(cell, call, place)
        return assemble_method(cls, cell.setup, cell.family, self._ledger, None, backbone, members)

    def _set_up(self, method: Method, cell: Cell) -> TrainLog | None:
        method.setup()
        if not cell.training:
            return None
        log = TrainLog.read(store := Store(), cell.training.address)
        if log.error is None:
            method.load_artefact(artefacts.decode(log.artefact(cell.training, store)))
        self._failed_training = self._failed_training or log.error
        return log

    def _ready(self, cell: Cell, call: Start, place: int) -> Any:
        """The backbone as this config is to meet it."""
        if not cell.setup.backbone:
            return None
        if place not in self._backbones:
            self._backbones[place] = self._new_backbone(cell, cell.setup.backbone)
        backbone, file = self._backbones[place], call.tables[place] if call.tables else None
        table = EmbeddingTable(**artefacts.mapped(Path(file))) if file else None
        if isinstance(backbone, RecordedBackbone):
            # A shard's calls are billed under one model, so members each measure their own.
            is_alone = len(call.tables) <= 1
            backbone.begin_config(call.borrows and is_alone, call.lends and is_alone, table)
        elif isinstance(backbone, TableBackbone):
            backbone.use(table)
        return backbone

    def _of_kind(self, kind: type[_StandIn]) -> list[_StandIn]:
        return [own for own in self._backbones.values() if isinstance(own, kind)]

    def _needing_model(self) -> list[TableBackbone]:
        return [own for own in self._of_kind(TableBackbone) if own.model_needed]

    def _new_backbone(self, cell: Cell, spec: BackboneSpec) -> object:
        runtime = runtime_of(cell.setup.hardware)

        @collector_paused()
        def load() -> Backbone:
            backbone = backbones.load(spec, runtime, self._ledger)
            delivery.shift_backbone(backbone, cell.draws)
            return backbone

        if self._metered:
            return RecordedBackbone(load(), self._memory) if cell.setup.frozen else load()
        if spec.has_model:
            return TableBackbone(spec, runtime, self._ledger, load)
        (backbone := load()).stop_metering()
        return backbone

    def _load_model(self, _: LoadModel) -> Done:
        for backbone in self._needing_model():
            backbone.load_model()
        return Done()

    def _start_trainer(self, call: StartTrainer) -> Done:
        training = Training.model_validate(call.training)
        self._method = build_method(training.setup, training.family, self._ledger)
        self._method.setup()
        self._trainer = Trainer(training, self._ledger, self._ask)
        return Done()

    def _derive(self, call: Derive) -> WorkerFacts:
        spec = TypeAdapter(BackboneSpec).validate_python(call.spec)
        runtimes.make(spec, Path(call.folder), self._ledger)
        return WorkerFacts(None, False, None, _versions(), {})

    def _prepare(self, call: Prepare) -> Prepared:
        file, method = self._trainer.run(self._method, call), self._method
        return Prepared(file, method.assess() if isinstance(method, Storing) else {})

    def _batch(self, call: RunBatch) -> AnsweredBatch:
        batch = AnsweredBatch([], [])
        for answer in map(self._episode, call.episodes):
            if isinstance(answer, NeedsModel):
                break
            batch.answers.append(vars(answer))
            batch.notes.append(self._ledger.notes())
        return batch

    def _episode(self, call: RunEpisode) -> Answered | NeedsModel:
        for backbone in self._of_kind(RecordedBackbone):
            backbone.begin_recording(call.index)
        try:
            answered = self._run(call)
        except BaseException:
            if not self._needing_model():
                raise
        return NeedsModel() if self._needing_model() else answered

    def _run(self, call: RunEpisode) -> Answered:
        if self._failed_training:
            raise UserError(f"Its training on dev failed: {self._failed_training}", "")
        self._ledger.reset()  # The supervisor cannot reach notes that a failed episode put off.
        method, runner = self._method, self._runner
        seen, queries = delivery.unpack(call.episode)
        runner.layout = call.episode["layout"]
        seed_global_generators(call.seed)
        if self._metered:
            self._memory.reset()
        returned = runner.run(*delivery.copied(seen, queries), call.seed)
        peaks = self._memory.read() if self._metered else {}
        if self._has_own_steps:
            after_own_code(method.context)
        self._ledger.notes()  # Works out those that were put off, for the supervisor to read.
        checked = serving.checked(returned, method.context.family, seen, queries)
        checked = runner.decided(replace(checked, artefacts=_as_json(checked.artefacts)))
        kept = checked.artefacts
        if method.backbone and (notes := method.backbone.notes()):
            kept = {**notes, **(kept or {})}
        scores = None if checked.scores is None else pack_scores(checked.scores)
        served = returned.seconds if isinstance(returned, serving.Served) else []
        state, calls = runner.finish(), self._calls()
        return Answered(checked.labels, scores, kept, peaks, served, state, calls, checked.ranked)

    def _calls(self) -> list[Any]:
        backbone = self._method.backbone if hasattr(self, "_method") else None
        calls = backbone.calls if isinstance(backbone, RecordedBackbone) else []
        return [call.model_dump() for call in calls]

    def _describe(self, _: Describe) -> WorkerFacts:
        method = self._method
        facts = WorkerFacts(
            artefact=self._trained.file if self._trained else None,
            model_free=bool(method.model_free),
            backbone=method.backbone.describe() if method.backbone is not None else None,
            versions=_versions(),
            shared_code=loaded_shared_code(*_SHARED_CODE),
        )
        # Otherwise some episode would pay for a full collection over the libraries' objects.
        gc.collect()
        gc.freeze()
        return facts

    def _device_responds(self) -> bool:
        # After some errors CUDA refuses every later call of the process.
        try:
            self._ledger.synchronize()
        except RuntimeError:
            return False
        return True


def _versions() -> dict[str, str]:
    imported = [sys.modules[name] for name in _LIBRARIES if name in sys.modules]
    versions = {module.__name__: str(module.__version__) for module in imported}
    return {"carbonbench": __version__, "python": sys.version.split()[0], **versions}


def _as_json(logged: object) -> dict[str, Any] | None:
    if not isinstance(logged, dict | None):
        raise InvalidPredictions("The artefacts are not a dict.")
    try:
        encoded = json.dumps(logged, default=lambda value: value.tolist())
        return json.loads(encoded, parse_constant=str)  # JSON itself has no NaN.
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidPredictions(f"The artefacts are not JSON: {error}.") from None


def _status(error: BaseException) -> Status:
    if isinstance(error, InvalidPredictions):
        return "invalid"
    # Torch reports a failed allocation as a RuntimeError, on a GPU and on a CPU.
    refused = isinstance(error, RuntimeError) and any(f in str(error) for f in _ALLOCATION_FAILURES)
    return "oom" if refused or isinstance(error, MemoryError | OverLimit) else "error"


def _summary(error: BaseException) -> str:
    text = str(error)[:1000].encode(errors="replace").decode()
    if isinstance(error, UserError | InvalidPredictions):
        return text
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {text} ({Path(frame.filename).name}:{frame.lineno})"


def main(socket_fd: int, ledger_fd: int) -> None:
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A scheduler signals every process of a job. That is the job's end, not the method's failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # Asks Linux to choose this process, not its supervisor, when memory runs out.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    connection = Connection(socket_fd)

    def ask(call: Call[Answer]) -> Answer:
        with asking:  # a method may decode in threads
            connection.send_bytes(messages.encode(call))
            return messages.decode(connection.recv_bytes())

    asking = threading.Lock()
    session = Session(Ledger(mmap.mmap(ledger_fd, BUFFER_BYTES)), ask)
    with suppress(EOFError):
        while True:
            reply = session.answer(messages.decode_in_worker(connection.recv_bytes()))
            connection.send_bytes(messages.encode(reply))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
