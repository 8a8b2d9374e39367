"""Records what a machine draws at rest, and how its sensors see a known workload."""

import platform
import time
from collections.abc import Callable
from datetime import UTC, datetime

from carbonbench.metering import neighbours, workload
from carbonbench.metering.ledger import cpu_time
from carbonbench.metering.machine import Cpu, Gpu, cpu_governors, gpu_state, gpu_watts
from carbonbench.metering.profile import Profile
from carbonbench.metering.raw import CalibrationRecord
from carbonbench.metering.recorder import recording, repeating

SHORT_WINDOWS = 10
_WITHOUT_SENSORS_S = 0.2
_POWER_SAMPLES = 10


def run_calibration(
    profile: Profile, cpu: Cpu, gpu: Gpu | None, seconds: float
) -> CalibrationRecord:
    """The idle window and the long one each last `seconds`."""
    started, cpu_before = datetime.now(UTC).isoformat(timespec="seconds"), cpu_time()
    with neighbours.watching(profile, gpu) as flags, recording(profile, gpu) as recorded:
        rest_s = seconds if recorded.pollers else 0
        began = time.monotonic()
        time.sleep(rest_s)
        idle = began, time.monotonic()
        on_gpu = workload.gpu_unit() if gpu and recorded.pollers else None
        unit = on_gpu or workload.cpu_unit
        unit()
        short = []
        for _ in range(SHORT_WINDOWS):
            time.sleep(rest_s / SHORT_WINDOWS / 2)
            short.append(_timed(unit, 0))
        shown: list[float | None] = []
        with repeating(
            lambda: shown.append(gpu_watts(gpu) if gpu else None), seconds / _POWER_SAMPLES
        ):
            long = _timed(unit, rest_s or _WITHOUT_SENSORS_S)
        recorded.keep_quiet()
    return CalibrationRecord(
        node=platform.node(),
        started=started,
        cpu=cpu,
        gpu=gpu,
        cpu_seconds=cpu_time() - cpu_before,
        workload="a matrix product on the GPU" if on_gpu else "a Python loop on one thread",
        idle=idle,
        short=short,
        long=long,
        readings=recorded.snapshot(),
        gpu_watts_shown=list(filter(None, shown)),
        unread=recorded.unread,
        flags=flags,
        cpu_governors=cpu_governors(),
        gpu_state=gpu_state(gpu) if gpu else None,
    )


def _timed(unit: Callable[[], None], at_least_s: float) -> tuple[float, float, int]:
    began, units = time.monotonic(), 0
    while not units or time.monotonic() - began < at_least_s:
        unit()
        units += 1
    return began, time.monotonic(), units
