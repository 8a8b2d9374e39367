"""Keeping loaded models usable in a forked child, such as a worker of `gunicorn --preload`.

A child has only the thread that forked it. It would wait for ever for a lock that another thread
held, or for a pool of threads that a library believes to be there.
"""

import os
import threading
from weakref import WeakSet

from threadpoolctl import ThreadpoolController

_OMP_PAUSE_SOFT = 1  # keeps the settings, such as the number of threads

# Plug-ins' modules and the global generators belong to the whole process.
PROCESS_LOCK = threading.RLock()
_locks: "WeakSet[threading.RLock]" = WeakSet()
_held: "list[threading.RLock]" = []


def model_lock() -> "threading.RLock":
    """A fork waits for it, so that no child begins in the middle of a prediction."""
    with PROCESS_LOCK:
        _locks.add(lock := threading.RLock())
    return lock


def _before() -> None:
    PROCESS_LOCK.acquire()
    for lock in list(_locks):
        lock.acquire()
        _held.append(lock)
    # Torch and FAISS each bring GNU's OpenMP, which unlike OpenBLAS does not see to a fork itself.
    # This ends the pool, and each process starts one when it next needs it.
    for library in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if pause := getattr(library.dynlib, "omp_pause_resource_all", None):  # since GCC 9
            pause(_OMP_PAUSE_SOFT)


def _release() -> None:
    while _held:
        _held.pop().release()
    PROCESS_LOCK.release()


def _in_child() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # their pool cannot be started again
    _release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)
