"""Every job is a process of its own, so what it spends on starting is spent many times."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For imports, which make many objects and little garbage, that would be walked repeatedly."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Together, these move every object to the oldest generation without visiting it.
        gc.freeze()
        gc.unfreeze()
        if was_on:
            gc.enable()
