"""Polls a job's sensors in threads of the supervisor, so that no sampler can outlive the job."""

import threading
import time
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from carbonbench.metering.machine import Gpu
from carbonbench.metering.profile import Profile
from carbonbench.metering.raw import Readings, Times
from carbonbench.metering.sensors.base import Sensor, Unavailable
from carbonbench.metering.sensors.registry import sensor_class

# A run of episodes has this many of the slowest sensor's steps of quiet on each side.
QUIET_STEPS = 5
# A sensor may fail to answer for this many of its steps before its readings count as broken.
_LAPSE_STEPS = 3


class Poller:
    """One sensor's raw readings, on the system's monotonic clock, which workers share."""

    def __init__(self, name: str, sensor: Sensor) -> None:
        self.name, self.sensor = name, sensor
        self._kept: list[tuple[float, list[float | None]]] = []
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
        self._kept.append((round(now, 6), row))

    def snapshot(self, without: Times = (0, 0)) -> Readings:
        """`without` is a stretch of time whose readings are of no use."""
        margin = QUIET_STEPS * self.sensor.step_s
        kept = list(self._kept)  # which its thread may still be adding to
        times = [when for when, _ in kept]
        # One reading stays beyond each end, as a counter may be read seldom.
        first, last = bisect(times, without[0] + margin) + 1, bisect(times, without[1] - margin) - 1
        del kept[first : max(first, last)]
        return Readings(
            sensor=self.name,
            step_s=self.sensor.step_s,
            channels=self.sensor.channels,
            times=[when for when, _ in kept],
            values=[row for _, row in kept],
        )


@dataclass
class Recording:
    pollers: list[Poller] = field(default_factory=list)
    unread: str | None = None  # why the GPU is not read

    def keep_quiet(self) -> None:
        """Lets the sensors catch up, so that what comes next is told from what went before."""
        time.sleep(QUIET_STEPS * max((own.sensor.step_s for own in self.pollers), default=0))

    def snapshot(self, without: Times = (0, 0)) -> list[Readings]:
        return [poller.snapshot(without) for poller in self.pollers]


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
                found.pollers.append(poller := Poller(name, sensor))
                stack.enter_context(repeating(poller.poll, sensor.poll_s))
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
