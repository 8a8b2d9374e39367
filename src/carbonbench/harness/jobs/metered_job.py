"""What every job that runs a method does around it: claim its devices, and read their sensors."""

import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from statistics import fmean
from typing import Any, Self

from carbonbench.core import events
from carbonbench.harness.jobs import variables
from carbonbench.harness.jobs.isolation import claim_devices
from carbonbench.harness.worker.messages import WorkerFacts
from carbonbench.metering import neighbours, workload
from carbonbench.metering.flags import EMULATED_BF16
from carbonbench.metering.machine import detect_cpu, emulates_bf16, gpu_state, usable_cores
from carbonbench.metering.profile import Profile
from carbonbench.metering.recorder import recording
from carbonbench.results.records import JobRecord


class MeteredJob:
    """Unless it is `metered`, it reads no sensor, and so shares the machine with any other."""

    def __init__(self, hardware: Profile, metered: bool = True) -> None:
        unread = {} if metered else {"host_sensor": "model", "gpu_sensor": None}
        self._hardware, self._cpu = hardware.model_copy(update=unread), detect_cpu()
        self.metered = metered
        hardware.check_cpu(self._cpu, usable_cores())

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.gpu = gpu = stack.enter_context(claim_devices(self._hardware))
            self._emulates = gpu and self._hardware.precision == "bf16" and emulates_bf16(gpu)
            if gpu and self._emulates:
                events.note(f"'{gpu.model}' only emulates bf16. Set `hardware.precision`.")
            self.recording = stack.enter_context(recording(self._hardware, gpu))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    @contextmanager
    def watched(self, has_worker: bool = False) -> Iterator[None]:
        """Around the work that one `record` describes. It looks for what would disturb a meter."""
        self._started = datetime.now(UTC).isoformat(timespec="milliseconds")
        if not self.metered:
            self.flags, self._probes = list[str](), [0.0]
            yield
            return
        with neighbours.watching(self._hardware, self.gpu, has_worker) as self.flags:
            self.flags += [EMULATED_BF16] if self._emulates else []
            self._probes = [workload.probe()]
            yield
            self._probes.append(workload.probe())

    def record(self, facts: WorkerFacts) -> JobRecord:
        """The job so far. Its flags are known only once `watched` has ended."""
        return JobRecord(
            run=os.environ.get(variables.RUN),
            node=platform.node(),
            started=self._started,
            system=platform.platform(),
            cpu=self._cpu,
            gpu=self.gpu,
            gpu_state=gpu_state(self.gpu) if self.gpu else None,
            probe_s=fmean(self._probes),
            flags=self.flags,
            unread=self.recording.unread,
            **vars(facts),
            metered=self.metered,
        )
