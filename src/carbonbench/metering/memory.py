"""The most memory that a worker holds during an episode."""

import ctypes
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

PEAKS = ("peak_memory_bytes", "peak_gpu_memory_bytes")
Peaks = dict[str, int | None]


class PeakMemory:
    """The host's peak is unknown where the system keeps only that of a process's whole life."""

    def __init__(self) -> None:
        self._was_reset = False
        self._at_least: Peaks = {}

    def reset(self) -> None:
        self._at_least = {}
        self._clear()

    def restart(self) -> None:
        """Keeps the peaks so far for `read`, so that `latest` gives those of what follows."""
        self.include(self.latest())
        self._clear()

    def include(self, peaks: Peaks) -> None:
        """Counts peaks that were reached earlier, or in work that is not done again."""
        for name, peak in peaks.items():
            self._at_least[name] = peak and max(peak, self._at_least.get(name) or 0)

    def read(self) -> Peaks:
        self.include(self.latest())
        return dict(self._at_least)

    def _clear(self) -> None:
        if cuda := _cuda():
            cuda.reset_peak_memory_stats()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
            self._was_reset = True

    def latest(self) -> Peaks:
        cuda = _cuda()
        gpu = cuda.max_memory_allocated() if cuda else 0
        status = Path("/proc/self/status").read_text() if self._was_reset else ""
        kilobytes = re.search(r"VmHWM:\s*(\d+)", status)
        return dict(
            zip(PEAKS, (1024 * int(kilobytes[1]) + gpu if kilobytes else None, gpu), strict=True)
        )


def release_freed() -> None:
    """glibc keeps freed memory resident, where it would count in the next config's peak."""
    with suppress(AttributeError):  # No other C library has it.
        ctypes.CDLL(None).malloc_trim(0)


def _cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None
