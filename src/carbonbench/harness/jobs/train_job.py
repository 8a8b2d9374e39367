"""The job that runs a `prepare` on dev, or builds an index. It resumes at its checkpoint."""

import base64
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from carbonbench.core import events
from carbonbench.core.inputs import Media
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.store import Store
from carbonbench.data.items import Item
from carbonbench.episodes.dev import dev_items
from carbonbench.episodes.shift_settings import Shift
from carbonbench.episodes.shifts import Shifter
from carbonbench.harness.jobs.data_jobs import media_reader
from carbonbench.harness.jobs.entries import frozen, once
from carbonbench.harness.jobs.metered_job import MeteredJob
from carbonbench.harness.jobs.supervisor import required, worker_environment
from carbonbench.harness.jobs.train_log import TrainLog
from carbonbench.harness.jobs.worker_process import WorkerProcess
from carbonbench.metering.costs import OFFLINE_COUNTS
from carbonbench.retrieval.shelf import shelved
from carbonbench.study.data_specs import pool_address
from carbonbench.study.specs import Training, checkpoint_address

# Otherwise glibc hands each step's activations back, and the next step faults them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def store_training(store: Store, key: str) -> None:
    """A failure is stored too: its configs then fail their episodes, and the study goes on."""
    training = frozen(store, Training, key)

    def make() -> tuple[Any, dict[str, Any]]:
        log = _TrainJob(store, training).run()
        return asdict(log), log.summary(training)

    summary = once(store, training.address, make)
    store.remove(checkpoint_address(training.address))
    _keep_only(store, training, summary["artefact"])
    events.emit("trained", training=training.address, failed=bool(summary["failures"]))


def training_items(store: Store, training: Training) -> list[Item]:
    pool = store.read(pool_address(training.pool))[training.memory_split or "dev"]
    return (shelved if training.memory_split else dev_items)(map(Item.from_json, pool))


def training_rows(store: Store, training: Training) -> tuple[list[Item], Callable[[Media], bytes]]:
    """Its items after any shift, and what reads their images and clips."""
    items, read = training_items(store, training), media_reader(store, training.pool)
    if training.shift == Shift():
        return items, read
    files = MediaFiles.of(store)
    shifter = Shifter(training.shift, training.seed, training.family, {}, read, files.write)
    shifted = [item._replace(input=shifter.input(item.input)) for item in items]
    return shifted, lambda media: files.read(shifter.file(media))


def _keep_only(store: Store, training: Training, file: str | None) -> None:
    for path in training.files(store).others({file} if file else set()):
        path.unlink(missing_ok=True)


class _TrainJob:
    """`read`, `progress` and `checkpoint` answer the worker."""

    def __init__(self, store: Store, training: Training) -> None:
        self._store, self._training = store, training
        self._stretches: list[dict[str, Any]] = []
        stored = store.recall(checkpoint_address(training.address))
        self._log = TrainLog(**stored | {"error": None}) if stored else TrainLog()
        if self._log.file and not training.files(store).is_whole(self._log.file):
            events.note("A training's checkpoint is damaged, so it starts afresh.")
            self._log = TrainLog()
        self._earlier_jobs = self._log.jobs

    def run(self) -> TrainLog:
        training, setup = self._training, self._training.setup
        items, self._read = training_rows(self._store, training)
        if items and isinstance(items[0].input, Media):
            self._read(items[0].input)  # opens the data, before anything is metered
        with MeteredJob(setup.hardware) as self._job, ExitStack() as stack:
            began = time.monotonic()
            self._worker = worker = WorkerProcess(
                worker_environment(setup, self._job.gpu) | _KEEP_MEMORY
            )
            stack.callback(worker.stop)
            told = training.model_dump(mode="json", exclude={"shift"})
            required(worker, setup, "start_training", training=told)
            self._facts = required(worker, setup, "describe")
            window = [began, time.monotonic()]
            self._loading = {"window": window, "cpu_seconds": worker.cpu_seconds()}
            self._job.keep_quiet()
            message = {"items": items, "done": self._log.done, "state": self._log.file}
            reply = worker.call("prepare", message, math.inf, setup.memory_mb, answerer=self)
            self._end_stretch()
            if reply["status"] == "ok":
                # By now it has imported all that it runs.
                self._facts = required(worker, setup, "describe")
        log = replace(self._log, jobs=self._jobs())
        if reply["status"] == "ok":
            return replace(log, file=reply["file"], finished=True, facts=reply["facts"])
        return replace(log, error=reply["error"])

    def read(self, media: list[Any]) -> str:
        return base64.b64encode(self._read(Media(*media))).decode()

    def progress(self, done: int, count: int) -> None:
        events.emit("step", training=self._training.address, done=done, count=count)

    def checkpoint(self, done: int, file: str) -> None:
        """The state and its cost are one entry, so work that a kill loses is billed once."""
        self._end_stretch()
        self._log = TrainLog(self._jobs(), file, done)
        address = checkpoint_address(self._training.address)
        self._store.write(address, asdict(self._log), self._log.summary(self._training))
        _keep_only(self._store, self._training, file)

    def _end_stretch(self) -> None:
        ledger = self._worker.ledger
        costs = ledger.read()
        if ledger.window:
            counts = {name: costs[f"{name}_adapt"] for name in OFFLINE_COUNTS}
            clocks = {"window": ledger.window, "cpu_seconds": costs["cpu_seconds_adapt"]}
            self._stretches.append({**clocks, **counts, "counted": ledger.backbone_was_called})
        ledger.reset()
        self._job.keep_quiet()

    def _jobs(self) -> list[dict[str, Any]]:
        raw = {"loading": self._loading, "stretches": list(self._stretches)}
        return [*self._earlier_jobs, self._job.record(self._facts, raw)]
