"""A worker, seen from outside: whatever befalls it becomes a `Failure`."""

import math
import mmap
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from carbonbench.core.errors import UserError
from carbonbench.core.process_group import GuardedProcess
from carbonbench.harness.worker import messages
from carbonbench.harness.worker.messages import Answer, Call, Failure, Status
from carbonbench.metering.ledger import BUFFER_BYTES, Ledger
from carbonbench.metering.machine import Gpu
from carbonbench.metering.profile import Profile
from carbonbench.study.specs import Setup

_POLL_SECONDS = 0.05
_START_UP_LIMIT_S = 3600
_THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "RAYON")


def worker_environment(hardware: Profile, gpu: Gpu | None) -> dict[str, str]:
    return {
        **{f"{name}_NUM_THREADS": str(hardware.threads) for name in _THREAD_VARIABLES},
        "VECLIB_MAXIMUM_THREADS": str(hardware.threads),
        "CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "",
        "PYTHONHASHSEED": "0",
        "PYTHONBREAKPOINT": "0",  # A worker has no terminal, so one that was left in would fail it.
    }


class WorkerProcess:
    def __init__(self, environment: dict[str, str]) -> None:
        self._connection, far_end = Pipe()
        with far_end, tempfile.TemporaryFile(buffering=0) as shared:
            shared.write(bytes(BUFFER_BYTES))
            self.ledger = Ledger(mmap.mmap(shared.fileno(), BUFFER_BYTES))
            descriptors = [far_end.fileno(), shared.fileno()]
            command = [sys.executable, "-P", "-u", "-m", "carbonbench.harness.worker.session"]
            self._group = GuardedProcess(
                [*command, *map(str, descriptors)],
                pass_fds=descriptors,
                env={**os.environ, **environment},
            )
        self._process = self._group.process
        self._final_cpu_seconds = 0.0
        self._oom_kills, self._oom_kills_read = 0, -math.inf

    @property
    def alive(self) -> bool:
        return self._process.returncode is None

    def cpu_seconds(self) -> float:
        if not self.alive:
            return self._final_cpu_seconds
        return sum(psutil.Process(self._process.pid).cpu_times()[:4])

    def call(
        self,
        call: Call[Answer],
        timeout_s: float,
        memory_mb: int | None = None,
        answer: Callable[[Any], object] | None = None,
    ) -> Answer | Failure:
        """Before its reply, the worker may make calls of its own, which go to `answer`.

        The time that those take is not the worker's, and does not count towards `timeout_s`.
        """
        self.ledger.reset()
        if time.monotonic() - self._oom_kills_read > _POLL_SECONDS:  # it is slow beside an episode
            self._oom_kills, self._oom_kills_read = _oom_kills(), time.monotonic()
        deadline = time.monotonic() + timeout_s
        next_look = time.monotonic() + min(_POLL_SECONDS, timeout_s)
        # Either error means that the worker is dead or dying.
        with suppress(EOFError, ConnectionError):
            self._connection.send_bytes(messages.encode(call))
            while True:
                if self._connection.poll(max(next_look - time.monotonic(), 0)):
                    reply = messages.decode(self._connection.recv_bytes())
                    if not (answer and isinstance(reply, Call)):
                        break
                    asked = time.monotonic()
                    answered = answer(reply)
                    deadline += time.monotonic() - asked
                    self._connection.send_bytes(messages.encode(answered))
                    if time.monotonic() < next_look:
                        continue
                next_look = time.monotonic() + min(_POLL_SECONDS, timeout_s)
                # A child of the worker may hold the socket open, so its end cannot be relied on.
                if self._reap(os.WNOHANG):
                    raise EOFError
                if time.monotonic() > deadline:
                    return self._abandon("timeout", f"It ran for more than {timeout_s:g} s.")
                if memory_mb and self._resident_bytes() > memory_mb * 1e6:
                    return self._abandon("oom", f"It used more than {memory_mb} MB.")
            if isinstance(reply, Failure) and reply.restart:
                self.stop()
            return reply
        return self._post_mortem()

    def stop(self) -> None:
        """By SIGKILL: a worker holds nothing worth saving, and torch is slow to exit."""
        self._group.kill()
        self._reap(0)
        self._connection.close()

    def _abandon(self, status: Status, error: str) -> Failure:
        now = time.monotonic()
        self.stop()
        self.ledger.settle(now, self._final_cpu_seconds)
        return Failure(status, error)

    def _post_mortem(self) -> Failure:
        self._abandon("error", "")
        code = self._process.returncode
        if code == -signal.SIGKILL:
            if _oom_kills() > self._oom_kills:
                return Failure("oom", "The system killed it for lack of memory.")
            # If the whole job is being killed, die with it before blaming the method.
            time.sleep(1)
        how = f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
        return Failure("error", f"The worker {how}.")

    def _reap(self, options: int) -> bool:
        if self.alive:
            pid, status, usage = os.wait4(self._process.pid, options)
            if pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self._final_cpu_seconds = usage.ru_utime + usage.ru_stime
        return not self.alive

    def _resident_bytes(self) -> int:
        total = 0
        with suppress(psutil.NoSuchProcess):
            worker = psutil.Process(self._process.pid)
            for process in (worker, *worker.children(recursive=True)):
                total += process.memory_info().rss
        return total


def required(worker: WorkerProcess, setup: Setup, call: Call[Answer]) -> Answer:
    """A call of start-up, without which the job cannot go on."""
    if isinstance(reply := worker.call(call, _START_UP_LIMIT_S), Failure):
        fix = "Give the job more memory, or use a smaller model." if reply.status == "oom" else ""
        raise UserError(f"{setup.method} could not start. {reply.error}", fix)
    return reply


def _oom_kills() -> int:
    """How many processes Linux has killed for memory, a cgroup's limit included."""
    path = Path("/proc/vmstat")
    found = re.search(r"^oom_kill (\d+)", path.read_text() if path.exists() else "", re.MULTILINE)
    return int(found[1]) if found else 0
