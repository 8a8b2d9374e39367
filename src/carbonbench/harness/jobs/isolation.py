"""Keeps jobs apart where a sensor would see both, also among runs in different folders.

The system releases each lock when its holder dies.
"""

import fcntl
import os
import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from carbonbench.core import events
from carbonbench.metering.machine import Gpu, visible_gpus
from carbonbench.metering.profile import Profile


@contextmanager
def claim_devices(profile: Profile) -> Iterator[Gpu | None]:
    """The machine, alone if its CPU is read, and a GPU that no other job of this user holds."""
    with ExitStack() as held:
        held.enter_context(claim_machine(alone=profile.reads_host))
        gpu = None
        if profile.device == "cuda":
            gpu, lock = _wait_for_one(profile.matching_gpus(visible_gpus()))
            held.callback(lock.release)
        yield gpu


@contextmanager
def claim_machine(alone: bool = False) -> Iterator[None]:
    kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    with (_lock_folder() / f"{platform.node()}.lock").open("a+") as file:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            events.note("Waiting for another job, as the CPU's sensor would count both.")
            fcntl.flock(file, kind)
        yield


def _lock_folder() -> Path:
    folder = Path(tempfile.gettempdir()) / f"carbonbench-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    return folder


def _wait_for_one(gpus: list[Gpu]) -> tuple[Gpu, FileLock]:
    attempts = count()
    while True:
        for gpu in gpus:
            lock = FileLock(_lock_folder() / f"{gpu.uuid}.lock")
            with suppress(Timeout):
                lock.acquire(blocking=False)
                return gpu, lock
        if next(attempts) == 0:
            events.note("Waiting for a free GPU.")
        time.sleep(0.5)
