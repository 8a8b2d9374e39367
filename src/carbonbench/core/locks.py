"""Locks that the system releases when their holder dies, however it dies."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock, Timeout

from carbonbench.core import events
from carbonbench.core.errors import UserError, listed

_LONGEST_PAUSE_S = 0.25
_REMINDERS_S = (60.0, 600.0)  # the first gap, and the longest
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def hold(path: Path, waiting_for: str, quiet_s: float = 0.0) -> BaseFileLock:
    """Waits for the lock. It is held until `release`, or until it is garbage."""
    lock = FileLock(path, thread_local=False)
    wait(lambda: take(lock), [path], waiting_for, quiet_s)
    return lock


@contextmanager
def holding(path: Path, waiting_for: str, quiet_s: float = 0.0) -> Iterator[None]:
    lock = hold(path, waiting_for, quiet_s)
    try:
        yield
    finally:
        lock.release()


def take(lock: BaseFileLock) -> bool:
    with suppress(Timeout):
        lock.acquire(blocking=False)
    return lock.is_locked


def wait(
    attempt: Callable[[], bool], paths: list[Path], waiting_for: str, quiet_s: float = 0.0
) -> None:
    """Until `attempt` has locked one of `paths`. From `quiet_s` on, it says who holds them."""
    began, due, pause = time.monotonic(), quiet_s, 0.002
    suspended = set[psutil.Process]()
    while not _attempted(attempt, paths[0]):
        if (waited := time.monotonic() - began) >= due:
            holders = _holders(paths)
            # Seen twice, so that a moment's pause ends nothing.
            suspended, earlier = set(filter(_is_suspended, holders)), suspended
            if holders and holders == suspended == earlier:
                raise UserError(
                    f"This job waits for {waiting_for}, but {_named(holders)} is suspended.",
                    "Resume or end that process, then run the same command again.",
                )
            so_far = f", for {waited / 60:.0f} min so far" if waited >= 60 else ""
            events.note(f"Waiting for {waiting_for}{so_far}: {_named(holders) or paths[0]}.")
            due = waited + min(max(waited, _REMINDERS_S[0]), _REMINDERS_S[1])
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_S))


def _attempted(attempt: Callable[[], bool], path: Path) -> bool:
    try:
        return attempt()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        raise UserError(
            f"This folder's file system grants no locks ({error.strerror}), and without them jobs "
            "could overwrite each other's work.",
            "Mount it with locks, or use another, such as a local disk: the working directory "
            "holds the results, CARBONBENCH_CACHE the downloads, and TMPDIR the devices' locks.",
            path.parent,
        ) from None


def _holders(paths: list[Path]) -> set[psutil.Process]:
    """Linux lists those on this machine."""
    found = set[psutil.Process]()
    for path in paths:
        with suppress(OSError, psutil.Error):
            stat = path.stat()
            file = f"{os.major(stat.st_dev):02x}:{os.minor(stat.st_dev):02x}:{stat.st_ino}"
            table = Path("/proc/locks").read_text()
            pids = re.findall(rf"\d: FLOCK +\w+ +\w+ +(\d+) {file} ", table)
            found.update(psutil.Process(int(pid)) for pid in pids)
    return found - {psutil.Process()}


def _is_suspended(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED
    return False


def _named(processes: Iterable[psutil.Process]) -> str:
    def name(process: psutil.Process) -> str:
        with suppress(psutil.Error):
            return f"process {process.pid} in {process.cwd()}"
        return f"process {process.pid}"

    return listed(sorted(map(name, processes)), 3)
