"""Notices work other than the job's own on a device that it reads."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

import psutil

from carbonbench.metering.flags import BUSY_HOST, DESKTOP, FOREIGN_PROCESS
from carbonbench.metering.ledger import cpu_time, cpu_time_of_running_children
from carbonbench.metering.machine import Gpu, gpu_processes
from carbonbench.metering.profile import Profile
from carbonbench.metering.recorder import repeating

_BUSY_CORES = 0.5
_LOOK_EVERY_S = 0.5


@contextmanager
def watching(profile: Profile, gpu: Gpu | None, has_worker: bool = False) -> Iterator[list[str]]:
    """Yields a list that holds the flags once the block has ended."""
    flags: list[str] = []
    began, others = monotonic(), _others_cpu_time()
    with ExitStack() as stack:
        if watch := gpu and _GpuWatch(gpu, has_worker):
            stack.enter_context(repeating(watch.look, _LOOK_EVERY_S))
        yield flags
    if watch and watch.saw_another:
        flags.append(FOREIGN_PROCESS)
    if gpu and gpu_processes(gpu, "Graphics"):
        flags.append(DESKTOP)
    if profile.reads_host and _others_cpu_time() - others > _BUSY_CORES * (monotonic() - began):
        flags.append(BUSY_HOST)


class _GpuWatch:
    def __init__(self, gpu: Gpu, has_worker: bool) -> None:
        self._gpu, self._ours = gpu, set[int]()
        self.saw_another = not has_worker and bool(gpu_processes(gpu))

    def look(self) -> None:
        listed, job = gpu_processes(self._gpu), psutil.Process()
        self._ours.update(process.pid for process in (job, *job.children(recursive=True)))
        # In a container, our worker is listed under an id that we do not know.
        allowed = 0 if listed & self._ours else 1
        self.saw_another |= len(listed - self._ours) > allowed


def _others_cpu_time() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system - cpu_time() - cpu_time_of_running_children()
