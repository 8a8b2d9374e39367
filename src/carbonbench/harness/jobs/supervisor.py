"""Runs episodes in a worker, so that a fault costs one episode. It imports no torch."""

import time
from base64 import b64decode
from functools import partial

from carbonbench.core.episode import WARM_UP, Episode
from carbonbench.core.hashing import digest
from carbonbench.core.source_hash import loaded_shared_code
from carbonbench.harness.jobs.metered_job import MeteredJob
from carbonbench.harness.jobs.worker_process import WorkerProcess, required, worker_environment
from carbonbench.harness.records import EpisodeRecord
from carbonbench.harness.worker import delivery
from carbonbench.harness.worker.messages import (
    Answered,
    Describe,
    Failure,
    RunEpisode,
    Start,
    WorkerFacts,
)
from carbonbench.metering.costs import LATENCIES, PHASES, PROXY_PARTS
from carbonbench.metering.ledger import COUNTERS, Ledger
from carbonbench.metering.memory import PEAKS
from carbonbench.metering.raw import Meter, Stage, StartUp
from carbonbench.study.specs import Cell


def method_seed(study_seed: int, episode: int, replicate: int = 0) -> int:
    return int(digest(["method", study_seed, episode, replicate]), 16) % 2**31


class Supervisor:
    facts: WorkerFacts  # what its last worker says of itself

    def __init__(self, cell: Cell, job: MeteredJob, warm_up: Episode) -> None:
        self._cell, self._setup, self._keep_quiet = cell, cell.setup, job.recording.keep_quiet
        self._warm_up: Episode | None = warm_up
        self._worker: WorkerProcess | None = None
        # On the continual track: what the block's last successful episode carried, in base64.
        self._state: str | None = None
        self._environment = worker_environment(cell.setup, job.gpu)
        self._gateway = None
        if cell.setup.is_hosted:
            from carbonbench.harness.jobs.gateway import Gateway

            self._gateway = Gateway(cell)
            self._environment |= self._gateway.without_key
        self.start_ups: list[StartUp] = []  # one a worker
        self.meters: list[Meter] = []  # one an episode

    def run(self, episode: Episode, job: int) -> EpisodeRecord:
        worker = self._ready_worker()
        if not episode.position:
            self._state = None
        reply = self._send(worker, episode, self._setup.timeout_s)
        costs = self._costs(worker.ledger, reply)
        if episode.position is not None:
            self._state = reply.state if isinstance(reply, Answered) else self._state
            costs["state_bytes"] = len(b64decode(self._state or ""))
        place = {"episode": episode.index, "worker": len(self.start_ups) - 1}
        meter = Meter.model_validate({**place, "window": worker.ledger.window, "costs": costs})
        if self._gateway:
            meter.requests = self._gateway.requests
        self.meters.append(meter)
        record = partial(
            EpisodeRecord,
            episode=episode.index,
            episode_hash=episode.content_hash(),
            seed=self._seed(episode),
            job=job,
        )
        if isinstance(reply, Failure):
            return record(status=reply.status, error=reply.error)
        return record(
            status="ok", labels=reply.labels, scores=reply.scores, artefacts=reply.artefacts
        )

    def close(self) -> None:
        if self._worker:
            self._worker.stop()

    def _costs(self, ledger: Ledger, reply: Answered | Failure) -> dict[str, float | None]:
        costs = ledger.read() | ledger.notes()
        # A failure before the first call of a backbone is no sign of bypassing it.
        stopped_early = isinstance(reply, Failure) and self._setup.backbone
        if not (ledger.backbone_was_called or self.facts.model_free or stopped_early):
            costs.update({f"{cost}_{phase}": None for cost in COUNTERS for phase in PHASES})
            costs.update({name: None for name in ("flops_client", "flops_server") if name in costs})
            if not any(costs[column] for column in PROXY_PARTS.values()):
                costs |= dict.fromkeys(PROXY_PARTS.values())
        latency = reply.latency if isinstance(reply, Answered) else None
        costs.update(reply.memory or dict.fromkeys(PEAKS))
        return costs | (latency or dict.fromkeys(LATENCIES))

    def _seed(self, episode: Episode) -> int:
        return method_seed(self._cell.draws.seed, episode.index, self._cell.replicate)

    def _send(self, worker: WorkerProcess, episode: Episode, limit_s: float) -> Answered | Failure:
        packed = delivery.pack(episode, with_memory=bool(self._setup.memory))
        if episode.position:
            packed["layout"] = {**packed["layout"], "state": self._state}
        if self._gateway:
            self._gateway.begin(WARM_UP if episode is self._warm_up else episode.index)
        call = RunEpisode(packed, self._seed(episode))
        answer = self._gateway.answer if self._gateway else None
        return worker.call(call, limit_s, self._setup.memory_mb, answer)

    def _ready_worker(self) -> WorkerProcess:
        if self._worker and self._worker.alive:
            return self._worker
        if self._worker:
            self._keep_quiet()
        began = time.monotonic()
        worker = self._start_worker()
        loading = Stage(window=(began, time.monotonic()), cpu_seconds=worker.cpu_seconds())
        lost_cpu = 0.0
        if self._warm_up:
            # The first call may import and compile, so it gets longer than a tight limit allows.
            uses_torch = any(spec.uses_torch for spec in self._setup.models)
            self._send(worker, self._warm_up, max(self._setup.timeout_s, 60 if uses_torch else 5))
            if not worker.alive:
                self._warm_up = None  # It would kill the next worker too.
                lost_cpu, worker = worker.cpu_seconds(), self._start_worker()
        warming_cpu = max(lost_cpu + worker.cpu_seconds() - loading.cpu_seconds, 0.0)
        warming = Stage(window=(loading.window[1], time.monotonic()), cpu_seconds=warming_cpu)
        self.start_ups.append(StartUp(loading=loading, warm_up=warming))
        self.facts = required(worker, self._setup, Describe())
        self.facts.shared_code |= loaded_shared_code(
            "harness/jobs/supervisor", "harness/jobs/worker_process"
        )
        self._keep_quiet()
        return worker

    def _start_worker(self) -> WorkerProcess:
        self._worker = WorkerProcess(self._environment)
        required(self._worker, self._setup, Start(delivery.pack_cell(self._cell)))
        return self._worker
