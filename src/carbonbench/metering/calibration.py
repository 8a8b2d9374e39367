"""What a machine draws at rest, and how well its sensors see a known workload."""

import time
from collections.abc import Callable
from itertools import pairwise
from statistics import fmean, median, stdev
from typing import Any

import numpy as np

from carbonbench.metering import neighbours, workload
from carbonbench.metering.curve import Curve, curves_of
from carbonbench.metering.machine import Gpu, cpu_governors, gpu_state, gpu_watts
from carbonbench.metering.profile import Profile
from carbonbench.metering.recorder import recording, repeating
from carbonbench.metering.sensors.base import Part

SHORT_WINDOWS = 10
_IDLE_PIECES = 5
_WITHOUT_SENSORS_S = 0.2
_POWER_SAMPLES = 10


def calibrate(profile: Profile, gpu: Gpu | None, seconds: float) -> dict[str, Any]:
    """The raw record. The idle window and the long one each last `seconds`."""
    with neighbours.watching(profile, gpu) as flags, recording(profile, gpu) as recorded:
        began = time.monotonic()
        time.sleep(seconds if recorded.tapes else 0)
        idle = [began, time.monotonic()]
        on_gpu = workload.gpu_unit() if gpu and recorded.tapes else None
        unit = on_gpu or workload.cpu_unit
        unit()
        short = []
        for _ in range(SHORT_WINDOWS):
            time.sleep(seconds / SHORT_WINDOWS / 2 if recorded.tapes else 0)
            short.append(_timed(unit, 0))
        shown: list[float | None] = []
        with repeating(
            lambda: shown.append(gpu_watts(gpu) if gpu else None), seconds / _POWER_SAMPLES
        ):
            long = _timed(unit, seconds if recorded.tapes else _WITHOUT_SENSORS_S)
        recorded.keep_quiet()
    return {
        "workload": "a matrix product on the GPU" if on_gpu else "a Python loop on one thread",
        **{"idle": idle, "short": short, "long": long},
        "readings": recorded.readings(),
        "gpu_watts_shown": list(filter(None, shown)),
        "unread": recorded.unread,
        "flags": flags,
        "cpu_governors": cpu_governors(),
        "gpu_state": gpu and gpu_state(gpu),
    }


def _timed(unit: Callable[[], None], at_least_s: float) -> list[float]:
    """[began, ended, units]."""
    began, units = time.monotonic(), 0
    while not units or time.monotonic() - began < at_least_s:
        unit()
        units += 1
    return [began, time.monotonic(), units]


def idle_watts(record: dict[str, Any]) -> dict[Part, float | None]:
    """For each part that is measured. None where its readings failed."""
    curves = curves_of(record["readings"]).items()
    return {part: curve.watts(*record["idle"]) for part, curve in curves if curve.measured}


def gpu_watts_two_ways(record: dict[str, Any]) -> tuple[float, float] | None:
    """In the long window: by the sensor that the jobs use, and by the GPU's own power reading."""
    curve, shown = curves_of(record["readings"]).get("gpu"), record.get("gpu_watts_shown")
    counted = curve and curve.watts(*record["long"][:2])
    return (counted, median(shown)) if counted and shown else None


def findings(record: dict[str, Any]) -> dict[str, Any]:
    """The record in a few figures, for the report."""
    began, ended, units = record["long"]
    found = {
        "workload": record["workload"],
        "seconds_a_unit": {
            "short_windows": fmean(end - start for start, end, _ in record["short"]),
            "long_window": (ended - began) / units,
        },
        "cpu_governors": record["cpu_governors"] or "none shown",
        "gpu_state": record["gpu_state"],
    }
    for part, curve in curves_of(record["readings"]).items():
        found[part] = _sensor_findings(curve, record)
    return found


def _sensor_findings(curve: Curve, record: dict[str, Any]) -> dict[str, Any]:
    began, ended = record["idle"]
    edges = np.linspace(began, ended, _IDLE_PIECES + 1).tolist()
    pieces = [watts for piece in pairwise(edges) if (watts := curve.watts(*piece)) is not None]
    short = [j for *window, _ in record["short"] if (j := curve.joules(*window)) is not None]
    *window, units = record["long"]
    long, moved = curve.joules(*window), curve.segments[curve.segments > 0]
    return {
        "sensor": curve.sensor,
        "idle_watts": curve.watts(*record["idle"]),
        "idle_watts_sd": stdev(pieces) if len(pieces) > 1 else None,
        "seconds_between_readings": float(np.median(np.diff(curve.times))) if len(moved) else None,
        "smallest_step_joules": float(moved.min()) if len(moved) else None,
        "gross_joules_a_unit": {
            "short_windows": fmean(short) if short else None,
            "long_window": long and long / units,
        },
    }
