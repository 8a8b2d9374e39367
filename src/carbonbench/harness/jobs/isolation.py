"""Keeps jobs apart where a sensor would see both, also among runs in different folders.

The system releases each lock when its holder dies.
"""

import fcntl
import os
import platform
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from carbonbench.core.locks import holding, take, wait
from carbonbench.metering.machine import Gpu, visible_gpus
from carbonbench.metering.profile import Profile


@contextmanager
def claim_devices(profile: Profile) -> Iterator[Gpu | None]:
    """The machine, alone if its CPU is read, and a GPU that no other job of this user holds."""
    with ExitStack() as held:
        held.enter_context(claim_machine(alone=profile.reads_host))
        gpu = None
        if profile.device == "cuda":
            gpu = held.enter_context(_claim_one(profile.matching_gpus(visible_gpus())))
        yield gpu


@contextmanager
def claim_machine(alone: bool = False) -> Iterator[None]:
    """A job that waits holds the door, so that newcomers queue behind it.

    `flock` keeps no order, and another study's overlapping jobs would keep it out for ever.
    """
    lock, door = (_lock_folder() / f"{platform.node()}.{name}" for name in ("lock", "door"))
    kind = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    with lock.open("a+") as file:

        def enter() -> bool:
            with suppress(BlockingIOError):
                fcntl.flock(file, kind | fcntl.LOCK_NB)
                return True
            return False

        with holding(door, "another job that waits for the machine", quiet_s=1):
            wait(enter, [lock], "another job, as the CPU's sensor would count both")
        yield


@contextmanager
def _claim_one(gpus: list[Gpu]) -> Iterator[Gpu]:
    paths = [_lock_folder() / f"{gpu.uuid}.lock" for gpu in gpus]
    locks = dict(zip(gpus, map(FileLock, paths), strict=True))
    wait(lambda: any(map(take, locks.values())), paths, "a free GPU")
    gpu = next(gpu for gpu in gpus if locks[gpu].is_locked)
    try:
        yield gpu
    finally:
        locks[gpu].release()


def _lock_folder() -> Path:
    folder = Path(tempfile.gettempdir()) / f"carbonbench-{os.getuid()}"
    folder.mkdir(exist_ok=True)
    return folder
