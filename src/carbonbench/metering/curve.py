"""Raw readings as energy over time."""

from dataclasses import dataclass

import numpy as np

from carbonbench.metering.raw import Readings
from carbonbench.metering.sensors.base import Part, Signal

# A fall that would mean more than this, had the counter wrapped around, is a reset.
_MOST_WATTS = 10_000


@dataclass(frozen=True)
class EnergyCurve:
    """One part's energy: the sum of its channels. A segment that cannot be trusted is NaN."""

    sensor: str
    times: np.ndarray
    segments: np.ndarray  # the Joules between one time and the next
    slopes: np.ndarray  # how much the power rises over each segment; 0 for a counter
    step_s: float
    measured: bool

    def joules(self, began: float, ended: float) -> float | None:
        """None where the readings do not cover this, or a counter was unreadable, fell or stood."""
        times = self.times
        if len(times) < 2 or began < times[0] or ended > times[-1]:
            return None
        if ended <= began:
            return 0.0
        first = int(np.searchsorted(times, began, "right")) - 1
        last = int(np.searchsorted(times, ended)) - 1
        total = self.segments[first:last].sum() + self._into(last, ended) - self._into(first, began)
        return float(total) if total > 0 or (total == 0 and not self.measured) else None

    def watts(self, began: float, ended: float) -> float | None:
        joules = self.joules(began, ended)
        return None if joules is None or ended <= began else joules / (ended - began)

    def around(self, began: float, ended: float, margin: float) -> tuple[float, float]:
        """The nearest readings that lie `margin` outside this span, or as far out as any do."""
        before = self.times[self.times <= began - margin].max(initial=self.times.min(initial=began))
        after = self.times[self.times >= ended + margin].min(initial=self.times.max(initial=ended))
        return float(before), float(after)

    def _into(self, segment: int, time: float) -> float:
        length = self.times[segment + 1] - self.times[segment]
        share = (time - self.times[segment]) / length
        return share * (self.segments[segment] - self.slopes[segment] * length * (1 - share) / 2)


def curves_of(readings: list[Readings]) -> dict[Part, EnergyCurve]:
    curves = {}
    for read in readings:
        channels, times = read.channels, np.array(read.times, dtype=float)
        values = np.array(read.values, dtype=float).reshape(len(times), len(channels))
        lengths = np.diff(times)
        step = max(read.step_s, float(np.median(lengths)) if len(lengths) else 0)
        for part in {channel.part for channel in channels}:
            own = [(c, values[:, index]) for index, c in enumerate(channels) if c.part == part]
            segments, slopes = np.sum([_segments(*channel, lengths) for channel in own], axis=0)
            measured = all(channel.measured for channel, _ in own)
            curves[part] = EnergyCurve(read.sensor, times, segments, slopes, step, measured)
    return curves


def _segments(channel: Signal, raw: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    rises = np.diff(raw) * channel.unit
    if channel.kind == "power":  # the trapezoid rule
        return [(raw[:-1] * channel.unit + rises / 2) * lengths, rises]
    wrapped = rises + (channel.wraps_at or np.nan) * channel.unit
    wrapped[(wrapped < 0) | (wrapped > _MOST_WATTS * lengths)] = np.nan
    return [np.where(rises < 0, wrapped, rises), np.zeros_like(rises)]
