"""Which episode used which Joules.

An episode of at least RESOLVED_STEPS of the slowest sensor is *measured*. Shorter ones form blocks
of that length, whose energy is *apportioned* by seconds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from carbonbench.metering.curve import EnergyCurve
from carbonbench.metering.sensors.base import Part

# Each end of a window is known to within a step, which this keeps to a few percent at worst.
RESOLVED_STEPS = 20


@dataclass(frozen=True)
class EpisodeWindow:
    began: float
    ended: float
    adapt_s: float
    infer_s: float

    @property
    def seconds(self) -> float:
        return self.adapt_s + self.infer_s


@dataclass(frozen=True)
class Share:
    block: int
    source: str  # measured or apportioned
    # The gross Joules of (adapt, infer), for each part whose readings can be trusted here.
    joules: dict[Part, tuple[float, float]]


def attribute(curves: Mapping[Part, EnergyCurve], windows: Sequence[EpisodeWindow]) -> list[Share]:
    """One for each window. They are one worker's, in order, with quiet before and after."""
    least = RESOLVED_STEPS * max(curve.step_s for curve in curves.values())
    shares: list[Share] = []
    for number, block in enumerate(_blocks(windows, least)):
        alone = len(block) == 1 and block[0].seconds >= least
        found = {
            part: _measured(curve, block[0]) if alone else _apportioned(curve, part, block, windows)
            for part, curve in curves.items()
        }
        source = "measured" if alone else "apportioned"
        shares += [
            Share(number, source, {part: joules[at] for part, joules in found.items() if joules})
            for at in range(len(block))
        ]
    return shares


def _blocks(windows: Sequence[EpisodeWindow], least: float) -> list[list[EpisodeWindow]]:
    blocks: list[list[EpisodeWindow]] = [[]]
    for window in windows:
        blocks[-1].append(window)
        if window.ended - blocks[-1][0].began >= least:
            blocks.append([])
    if len(blocks) > 1:
        blocks[-2] += blocks[-1]
        blocks.pop()
    return blocks


def _measured(curve: EnergyCurve, window: EpisodeWindow) -> list[tuple[float, float]]:
    adapt = curve.joules(window.began, window.began + window.adapt_s)
    infer = curve.joules(window.ended - window.infer_s, window.ended)
    return [] if adapt is None or infer is None else [(adapt, infer)]


def _apportioned(
    curve: EnergyCurve, part: Part, block: list[EpisodeWindow], windows: Sequence[EpisodeWindow]
) -> list[tuple[float, float]]:
    began, ended, step = block[0].began, block[-1].ended, curve.step_s
    # Where quiet lies next to the block, reach into it for a true reading, and take it off again.
    before, after = curve.around(began, ended, step)
    low = before if block[0] is windows[0] else began
    high = after if block[-1] is windows[-1] else ended
    if (joules := curve.joules(low, high)) is None:
        return []
    # Between episodes a GPU rests, while the host goes on working, for the harness.
    busy = sum(window.seconds for window in block) if part == "gpu" else ended - began
    resting = curve.watts(windows[0].began - 4 * step, windows[0].began - step)
    mean = joules / (high - low)
    resting = mean if resting is None else min(resting, mean)
    watts = (joules - resting * (high - low - busy)) / busy
    return [(watts * window.adapt_s, watts * window.infer_s) for window in block]
