"""What a sensor is. It only reads: `metering.curve` turns readings into Joules."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from carbonbench.core.errors import UserError
from carbonbench.metering.machine import Gpu

Part = Literal["gpu", "host"]
PARTS: tuple[Part, ...] = ("gpu", "host")


class Unavailable(UserError):
    """This machine cannot offer the sensor."""


@dataclass(frozen=True)
class Signal:
    """One of a sensor's channels."""

    name: str
    part: Part
    kind: Literal["counter", "power"]
    unit: float  # the Joules, or for power the Watts, in one raw unit
    wraps_at: int | None = None  # in raw units
    measured: bool = True  # False for an estimate that passes for a reading


class Sensor(ABC):
    """Opening one raises `Unavailable`, with the cause and the fix, where it cannot work."""

    title: ClassVar[str]
    parts: ClassVar[tuple[Part, ...]]  # what it can read
    # The longest time between two fresh readings, and the time between two polls.
    step_s: ClassVar[float]
    poll_s: float
    channels: list[Signal]
    # Its counter moves less often than it is polled, so only a change says when energy was used.
    keeps_changes_only = False
    age_s = 0.0  # how old a reading is, on average

    @abstractmethod
    def __init__(self, gpu: Gpu | None) -> None: ...

    @abstractmethod
    def read(self) -> list[float | None]:
        """One raw value for each channel, or None where it cannot be read."""

    def flaw(self) -> Unavailable | None:
        """What will spoil some of its readings, for `doctor`."""
        return None

    def close(self) -> None:  # noqa: B027
        pass
