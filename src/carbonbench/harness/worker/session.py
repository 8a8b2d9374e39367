"""The process in which a method runs. It is sent inputs, and never a query's label.

Messages are JSON both ways, so that nothing a method returns can run code in the supervisor.
"""

import copy
import faulthandler
import gc
import json
import mmap
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from carbonbench.core import artefacts
from carbonbench.core.errors import UserError
from carbonbench.core.seeding import seed_global_generators
from carbonbench.core.source_hash import loaded_shared_code
from carbonbench.core.store import Store
from carbonbench.core.version import __version__
from carbonbench.families.base import InvalidPredictions
from carbonbench.harness.worker import delivery, serving
from carbonbench.harness.worker.building import build_method
from carbonbench.harness.worker.runner import OverLimit, Runner, make_runner
from carbonbench.harness.worker.train_worker import Trainer
from carbonbench.metering.ledger import BUFFER_BYTES, Ledger
from carbonbench.metering.memory import PeakMemory
from carbonbench.methods.common.indexing import Shelving
from carbonbench.methods.common.own_arithmetic import after_own_code, own_steps
from carbonbench.study.specs import Cell, Training

_SHARED_CODE = (
    *("backbones/", "episodes/dev", "families/", "harness/worker/", "retrieval/"),
    *("metering/channel", "metering/ledger", "metering/messages", "metering/parties"),
    *("methods/base", "methods/common/knobs", "methods/common/own_arithmetic"),
)
_LIBRARIES = ("faiss", "numpy", "scipy", "sklearn", "torch", "transformers", "tokenizers", "peft")
_ALLOCATION_FAILURES = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")


class Session:
    """A loaded method. Each public function answers the message of its name."""

    _runner: Runner

    def __init__(self, ledger: Ledger, ask: Callable[..., Any]) -> None:
        self._ledger, self._ask, self._memory = ledger, ask, PeakMemory()
        self._training: dict[str, Any] = {}

    def start(self, cell: dict[str, Any]) -> dict[str, Any]:
        spec = Cell.model_validate(cell)
        self._method = method = build_method(spec.setup, spec.family, self._ledger)
        delivery.shift_backbone(method.backbone, spec.draws)
        if spec.setup.is_hosted:
            from carbonbench.harness.jobs.switchboard import connect

            connect(method.backbone, partial(self._ask, "request"))
        self._runner = make_runner(method, self._ledger, spec.draws)
        self._runner.query_batch = spec.setup.query_batch
        method.setup()
        if spec.training:
            self._training = Store().read(spec.training.address)
            if self._training["error"] is None:
                stored = spec.training.files(Store()).read(self._training["file"])
                method.load_artefact(artefacts.decode(stored))
        return {}

    def start_training(self, training: dict[str, Any]) -> dict[str, Any]:
        spec = Training.model_validate(training)
        self._method = build_method(spec.setup, spec.family, self._ledger)
        self._method.setup()
        self._trainer = Trainer(spec, self._ledger, self._ask)
        return {}

    def prepare(self, **message: Any) -> dict[str, Any]:
        file, method = self._trainer.run(self._method, **message), self._method
        return {"file": file, "facts": method.assess() if isinstance(method, Shelving) else {}}

    def episode(self, message: dict[str, Any], seed: int) -> dict[str, Any]:
        if error := self._training.get("error"):
            raise UserError(f"Its training on dev failed: {error}", "")
        self._ledger.reset()  # The supervisor cannot reach notes that a failed episode put off.
        seen, queries = delivery.unpack(message)
        self._runner.layout = message["layout"]
        seed_global_generators(seed)
        self._memory.reset()
        # The method gets copies, so that changing them cannot change how it is checked.
        returned = self._runner.run(copy.deepcopy(seen), copy.deepcopy(queries), seed)
        peaks = self._memory.read()
        if own_steps(type(self._method)) - {"prepare"}:
            after_own_code(self._method.context)
        self._ledger.notes()  # Works out those that were put off, for the supervisor to read.
        checked = serving.checked(returned, self._method.context.family, seen, queries)
        if not isinstance(checked.artefacts, dict | None):
            raise InvalidPredictions("The artefacts are not a dict.")
        try:
            encoded = json.dumps(checked.artefacts, default=lambda value: value.tolist())
            kept = json.loads(encoded, parse_constant=str)  # JSON itself has no NaN.
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidPredictions(f"The artefacts are not JSON: {error}.") from None
        if (backbone := self._runner.method.backbone) and (notes := backbone.notes()):
            kept = {**notes, **(kept or {})}
        outputs = {"labels": checked.labels, "scores": checked.scores, "artefacts": kept}
        measured = {"memory": peaks, "latency": serving.latencies(returned)}
        return {**outputs, **measured, **self._runner.finish()}

    def describe(self) -> dict[str, Any]:
        method = self._method
        imported = [sys.modules[name] for name in _LIBRARIES if name in sys.modules]
        versions = {module.__name__: str(module.__version__) for module in imported}
        facts = {
            "artefact": self._training.get("file"),
            "model_free": bool(method.model_free),
            "backbone": method.backbone.describe() if method.backbone is not None else None,
            "versions": {"carbonbench": __version__, "python": sys.version.split()[0], **versions},
            "shared_code": loaded_shared_code(*_SHARED_CODE),
        }
        # Otherwise some episode would pay for a full collection over the libraries' objects.
        gc.collect()
        gc.freeze()
        return facts

    def answer(self, call: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"status": "ok", **getattr(self, call)(**arguments)}
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            status = _status(error)
            usable = (status != "oom" or isinstance(error, OverLimit)) and self._device_responds()
            usable = usable and not (call == "episode" and self._runner.leftovers())
            reply = {"status": status, "error": _summary(error), "restart": not usable}
            return {**reply, "memory": self._memory.read()}

    def _device_responds(self) -> bool:
        # After some errors CUDA refuses every later call of the process.
        try:
            self._ledger.synchronize()
        except RuntimeError:
            return False
        return True


def _status(error: BaseException) -> str:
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

    def ask(name: str, **arguments: Any) -> Any:
        with asking:  # a method may decode in threads
            connection.send_bytes(json.dumps([name, arguments]).encode())
            return json.loads(connection.recv_bytes())

    asking = threading.Lock()
    session = Session(Ledger(mmap.mmap(ledger_fd, BUFFER_BYTES)), ask)
    with suppress(EOFError):
        while True:
            reply = session.answer(*json.loads(connection.recv_bytes()))
            connection.send_bytes(json.dumps(reply).encode())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
