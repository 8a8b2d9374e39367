"""What every job that runs a method does around it: claim its devices, and read their sensors."""

import os
import platform
from contextlib import ExitStack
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
    def __init__(self, hardware: Profile) -> None:
        self._hardware, self._cpu = hardware, detect_cpu()
        hardware.check_cpu(self._cpu, usable_cores())

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.gpu = stack.enter_context(claim_devices(self._hardware))
            self.flags = stack.enter_context(neighbours.watching(self._hardware, self.gpu))
            if self.gpu and self._hardware.precision == "bf16" and emulates_bf16(self.gpu):
                self.flags.append(EMULATED_BF16)
                events.note(f"'{self.gpu.model}' only emulates bf16. Set `hardware.precision`.")
            self.recording = stack.enter_context(recording(self._hardware, self.gpu))
            self._started = datetime.now(UTC).isoformat(timespec="milliseconds")
            self._probes = [workload.probe()]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        with self._stack:
            if not any(error):
                self._probes.append(workload.probe())

    def record(self, facts: WorkerFacts) -> JobRecord:
        """The job so far. Its flags are known only once it has ended."""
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
        )
