"""Polls a job's sensors in threads of the supervisor, so that no sampler can outlive the job."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from carbonbench.metering.machine import Gpu
from carbonbench.metering.profile import Profile
from carbonbench.metering.sensors.base import Sensor, Unavailable
from carbonbench.metering.sensors.registry import sensor_class

# A run of episodes has this many of the slowest sensor's steps of quiet on each side.
QUIET_STEPS = 5
# A sensor may fail to answer for this many of its steps before its readings count as broken.
_LAPSE_STEPS = 3


class Tape:
    """One sensor's raw readings, on the system's monotonic clock, which workers share."""

    def __init__(self, name: str, sensor: Sensor) -> None:
        self.name, self.sensor = name, sensor
        self._times: list[float] = []
        self._rows: list[list[float | None]] = []
        self._last: tuple[float, list[float | None]] | None = None

    def poll(self, clock: Callable[[], float] = time.monotonic) -> None:
        asked = clock()
        row = self.sensor.read()
        now = (asked + clock()) / 2 - self.sensor.age_s
        if None in row and self._last and now - self._last[0] < _LAPSE_STEPS * self.sensor.step_s:
            return
        last, self._last = self._last, (now, row)
        if self.sensor.keeps_changes_only:
            if last is None or row == last[1]:
                return
            # It changed between the two polls, and within its own step if we were held up.
            now -= min(now - last[0], self.sensor.step_s) / 2
        self._times.append(round(now, 6))
        self._rows.append(row)

    def as_json(self) -> dict[str, Any]:
        return {
            "sensor": self.name,
            "step_s": self.sensor.step_s,
            "channels": [asdict(channel) for channel in self.sensor.channels],
            "times": self._times,
            "values": self._rows,  # [times, channels]
        }


@dataclass
class Recording:
    tapes: list[Tape] = field(default_factory=list)
    unread: str | None = None  # why the GPU is not read

    def keep_quiet(self) -> None:
        """Lets the sensors catch up, so that what comes next is told from what went before."""
        time.sleep(QUIET_STEPS * max((tape.sensor.step_s for tape in self.tapes), default=0))

    def readings(self) -> list[dict[str, Any]]:
        return [tape.as_json() for tape in self.tapes]


@contextmanager
def recording(profile: Profile, gpu: Gpu | None) -> Iterator[Recording]:
    found = Recording()
    with ExitStack() as stack:
        for name in dict.fromkeys(filter(None, (profile.host_sensor, profile.gpu_sensor))):
            try:
                sensor = sensor_class(name)(gpu)
            except Unavailable as reason:
                # All of a study's jobs read the host alike. One GPU's energy may be unknown.
                if name == profile.host_sensor:
                    raise
                found.unread = str(reason)
                continue
            stack.callback(sensor.close)
            if sensor.channels:
                found.tapes.append(tape := Tape(name, sensor))
                stack.enter_context(repeating(tape.poll, sensor.poll_s))
        found.keep_quiet()
        yield found


@contextmanager
def repeating(action: Callable[[], object], interval_s: float) -> Iterator[None]:
    """Calls `action` now, and then in a thread until the block ends."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(interval_s):
            action()

    action()
    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
