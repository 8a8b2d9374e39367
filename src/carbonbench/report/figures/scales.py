"""An axis: its ends, its named ticks and, on a log scale, a place for 0."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from carbonbench.analysis.summary import Chart

_PLAIN = 1e-3, 1e6  # an axis with a tick outside these has powers of ten


@dataclass(frozen=True)
class Scale:
    ends: tuple[float, float]
    ticks: dict[float, str]
    log: bool = False
    # Where values of 0 or less stand, and the break between them and the rest.
    zero_at: float | None = None
    break_at: float | None = None

    def place(self, value: float) -> float:
        """Within the ends, so that an infinite bound is drawn too."""
        if self.zero_at and value <= 0:
            return self.zero_at
        return min(max(value, self.ends[0]), self.ends[1])

    def share(self, place: float) -> float:
        """How far along the axis it lies."""
        low, high, at = (math.log(v) if self.log else v for v in (*self.ends, place))
        return (at - low) / (high - low)

    def beside(self, place: float, share: float) -> float:
        """The place that lies this share of the axis further on."""
        low, high = self.ends
        return place * (high / low) ** share if self.log else place + share * (high - low)


def scale_of(values: Iterable[float], log: bool) -> Scale:
    """Values within a factor of 5 read better on a linear scale."""
    finite = [value for value in values if math.isfinite(value)]
    positive = [value for value in finite if value > 0]
    if log and positive and max(positive) > 5 * min(finite):
        return log_scale(finite)
    return linear_scale(finite)


def linear_scale(values: Sequence[float]) -> Scale:
    low, high = min(values, default=0.0), max(values, default=0.0)
    if math.isclose(low, high):
        # A share of all has nothing above it.
        low, high = (0.0, 1.0) if low in (0, 1) else sorted((0.9 * low, 1.1 * high))
    margin = 0.06 * (high - low)
    low, high = low - margin, high + margin
    power = math.floor(math.log10((high - low) / 7))
    digit = next(digit for digit in (1, 2, 5, 10) if (high - low) / (digit * 10.0**power) <= 7)
    step = digit * 10.0**power
    counts = range(math.ceil(low / step), math.floor(high / step) + 1)
    ticks = [float(f"{digit * count}e{power}") for count in counts]
    return Scale((low, high), named(ticks, even=True))


def log_scale(values: Sequence[float]) -> Scale:
    """At least a factor of 10 wide. Some value is positive."""
    high = math.log10(max(values))
    low = min(high - 1, *(math.log10(value) for value in values if value > 0))
    digits = (1, 2, 5) if high - low <= 2.5 else (1,)
    margin = 0.04 * (high - low)
    powers = range(math.floor(low), math.ceil(high) + 1)
    ticks = [float(f"{digit}e{power}") for power in powers for digit in digits]
    inside = named([t for t in ticks if low - margin / 2 <= math.log10(t) <= high + margin / 2])
    right = 10 ** (high + margin)
    if min(values) > 0:
        return Scale((10 ** (low - margin), right), inside, log=True)
    left, zero_at, break_at = (10 ** (low - count * margin) for count in (4.4, 3.4, 1.7))
    zero = {zero_at: "0" if min(values) == 0 else "≤ 0"}
    return Scale((left, right), zero | inside, True, zero_at, break_at)


def named(ticks: Sequence[float], even: bool = False) -> dict[float, str]:
    """All as plain numbers, or all with a power of ten. `even` ones have as many decimals."""
    exact = {tick: Decimal(repr(float(tick) + 0.0)).normalize() for tick in ticks}
    sizes = [abs(tick) for tick in ticks if tick]
    if all(_PLAIN[0] <= size < _PLAIN[1] for size in sizes):
        decimals = {tick: max(0, -int(own.as_tuple().exponent)) for tick, own in exact.items()}
        most = max(decimals.values(), default=0) * even
        return {tick: f"{own:,.{max(decimals[tick], most)}f}" for tick, own in exact.items()}
    return {tick: f"{own:e}".replace("+", "") if tick else "0" for tick, own in exact.items()}


def cost_scale(chart: Chart) -> Scale:
    costs = [point.cost for curve in chart.curves for point in curve.points]
    return log_scale([*costs, *(value for value in (*chart.span, *chart.budgets) if value > 0)])


def utility_scale(chart: Chart) -> Scale:
    """It holds every config's bounds, with room for names above them."""
    points = [point for curve in chart.curves for point in curve.points]
    low = max(0.0, min(point.worst[1] for point in points))
    high = min(1.0, max(point.best[1] for point in points))
    scale = linear_scale([low, high + 0.03 * (high - low)])
    return Scale(scale.ends, {tick: name for tick, name in scale.ticks.items() if 0 <= tick <= 1})
