"""Whether a config's cost is off because other work shared the machine."""

from carbonbench.analysis.reading.panels import ConfigResult
from carbonbench.results.manifest import Manifest

# On a CPU, this many times more wall-clock than CPU time means that the work waited its turn.
BUSY = 1.5
# A cost that a disturbance may have moved by less than this share of itself needs no word.
_SLIGHT = 0.25


def is_hosted(manifest: Manifest, method: str | None, config: str | None) -> bool:
    own = (c for c in manifest.configs if (c.method, c.config) == (method, config))
    return any(info.backbone and info.backbone.is_hosted for info in own)


def if_idle(entry: ConfigResult, cost: str, manifest: Manifest) -> float | None:
    """The mean of a cost that grows with the clock, had the config not waited. None if it did not.

    A GPU or a hosted model works while the CPU waits, so nothing is known of those.
    """
    wall, cpu = (entry.costs.get(clock) for clock in ("seconds", "cpu_seconds"))
    if cost not in entry.costs or cost not in ("seconds", "usd") or not (wall and cpu):
        return None
    on_cpu = manifest.hardware.gpu == "none" and not is_hosted(manifest, *entry.key)
    if not (on_cpu and wall.value > BUSY * cpu.value > 0):
        return None
    return entry.costs[cost].value * cpu.value / wall.value


def is_disturbed(entry: ConfigResult, cost: str) -> bool:
    """By its jobs' flags, as where a sensor also counted a neighbour. It cannot be corrected."""
    mean = entry.costs[cost]
    return max(map(abs, mean.rule.leeway)) > _SLIGHT * abs(mean.value)
