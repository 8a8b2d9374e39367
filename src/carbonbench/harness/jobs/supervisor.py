"""Runs episodes in a worker, so that a fault costs one episode. It imports no torch."""

import time
from base64 import b64decode
from collections.abc import Callable
from typing import Any

from carbonbench.core.episode import WARM_UP, Episode
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.source_hash import loaded_shared_code
from carbonbench.harness.jobs.worker_process import WorkerProcess
from carbonbench.harness.worker import delivery
from carbonbench.metering.costs import LATENCIES, PHASES, PROXY_PARTS
from carbonbench.metering.ledger import COUNTERS
from carbonbench.metering.machine import Gpu
from carbonbench.metering.memory import PEAKS
from carbonbench.study.specs import Cell, Setup

_START_UP_LIMIT_S = 3600
_THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "RAYON")


def method_seed(study_seed: int, episode: int, replicate: int = 0) -> int:
    return int(digest(["method", study_seed, episode, replicate]), 16) % 2**31


def worker_environment(setup: Setup, gpu: Gpu | None) -> dict[str, str]:
    return {
        **{f"{name}_NUM_THREADS": str(setup.hardware.threads) for name in _THREAD_VARIABLES},
        "VECLIB_MAXIMUM_THREADS": str(setup.hardware.threads),
        "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
        "PYTHONHASHSEED": "0",
    }


def required(worker: WorkerProcess, setup: Setup, call: str, **arguments: Any) -> dict[str, Any]:
    """A call of start-up, without which the job cannot go on."""
    reply = worker.call(call, arguments, _START_UP_LIMIT_S)
    if (status := reply.pop("status")) != "ok":
        fix = "Give the job more memory, or use a smaller model." if status == "oom" else ""
        raise UserError(f"{setup.method} could not start. {reply['error']}", fix)
    return reply


class Supervisor:
    def __init__(
        self, cell: Cell, gpu: Gpu | None, warm_up: Episode, keep_quiet: Callable[[], None]
    ) -> None:
        self._cell, self._setup, self._keep_quiet = cell, cell.setup, keep_quiet
        self._warm_up: Episode | None = warm_up
        self._worker: WorkerProcess | None = None
        # On the continual track: what the block's last successful episode carried, in base64.
        self._state: str | None = None
        self._environment = worker_environment(cell.setup, gpu)
        self._switchboard = None
        if cell.setup.is_hosted:
            from carbonbench.harness.jobs.switchboard import Switchboard

            self._switchboard = Switchboard(cell)
            self._environment |= self._switchboard.without_key
        self.facts: dict[str, Any] = {}  # what the worker says of itself
        # The raw costs of each worker's start, and of each episode.
        self.start_ups: list[dict[str, Any]] = []
        self.meters: list[dict[str, Any]] = []

    def run(self, episode: Episode) -> dict[str, Any]:
        """The episode's record: its status and predictions."""
        worker = self._ready_worker()
        if not episode.position:
            self._state = None
        reply = self._send(worker, episode, self._setup.timeout_s)
        costs = worker.ledger.read() | worker.ledger.notes()
        if episode.position is not None:
            self._state = reply.pop("state", self._state)
            costs["state_bytes"] = len(b64decode(self._state or ""))
        # A failure before the first call of a backbone is no sign of bypassing it.
        stopped_early = reply["status"] != "ok" and self._setup.backbone
        if not (worker.ledger.backbone_was_called or self.facts["model_free"] or stopped_early):
            costs.update({f"{cost}_{phase}": None for cost in COUNTERS for phase in PHASES})
            costs.update({name: None for name in ("flops_client", "flops_server") if name in costs})
            if not any(costs[column] for column in PROXY_PARTS.values()):
                costs |= dict.fromkeys(PROXY_PARTS.values())
        costs |= reply.pop("memory", None) or dict.fromkeys(PEAKS)
        costs |= reply.pop("latency", None) or dict.fromkeys(LATENCIES)
        place = {"episode": episode.index, "worker": len(self.start_ups) - 1}
        self.meters.append({**place, "window": worker.ledger.window, "costs": costs})
        if self._switchboard:
            self.meters[-1]["requests"] = self._switchboard.requests
        identity = {"episode": episode.index, "episode_hash": episode.content_hash()}
        return {**identity, "seed": self._seed(episode), **reply}

    def close(self) -> None:
        if self._worker:
            self._worker.stop()

    def _seed(self, episode: Episode) -> int:
        return method_seed(self._cell.draws.seed, episode.index, self._cell.replicate)

    def _send(self, worker: WorkerProcess, episode: Episode, timeout_s: float) -> dict[str, Any]:
        packed = delivery.pack(episode, with_memory=bool(self._setup.memory))
        if episode.position:
            packed["layout"] = {**packed["layout"], "state": self._state}
        message = {"message": packed, "seed": self._seed(episode)}
        if self._switchboard:
            self._switchboard.begin(WARM_UP if episode is self._warm_up else episode.index)
        return worker.call("episode", message, timeout_s, self._setup.memory_mb, self._switchboard)

    def _ready_worker(self) -> WorkerProcess:
        if self._worker and self._worker.alive:
            return self._worker
        if self._worker:
            self._keep_quiet()
        began = time.monotonic()
        worker = self._start_worker()
        loaded, loading_cpu, lost_cpu = time.monotonic(), worker.cpu_seconds(), 0.0
        if self._warm_up:
            # The first call may import and compile, so it gets longer than a tight limit allows.
            uses_torch = any(spec.uses_torch for spec in self._setup.models)
            self._send(worker, self._warm_up, max(self._setup.timeout_s, 60 if uses_torch else 5))
            if not worker.alive:
                self._warm_up = None  # It would kill the next worker too.
                lost_cpu, worker = worker.cpu_seconds(), self._start_worker()
        warming_cpu = max(lost_cpu + worker.cpu_seconds() - loading_cpu, 0.0)
        self.start_ups.append(
            {
                "loading": {"window": [began, loaded], "cpu_seconds": loading_cpu},
                "warm_up": {"window": [loaded, time.monotonic()], "cpu_seconds": warming_cpu},
            }
        )
        self.facts = required(worker, self._setup, "describe")
        self.facts["shared_code"] |= loaded_shared_code(
            "harness/jobs/supervisor", "harness/jobs/worker_process"
        )
        self._keep_quiet()
        return worker

    def _start_worker(self) -> WorkerProcess:
        self._worker = WorkerProcess(self._environment)
        required(self._worker, self._setup, "start", cell=delivery.pack_cell(self._cell))
        return self._worker
