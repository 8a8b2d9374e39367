"""The CPU packages and their DRAM, from Linux's powercap files."""

import os
import re
import time
from pathlib import Path

from carbonbench.metering.machine import Gpu, shares_a_node
from carbonbench.metering.sensors.base import Sensor, Signal, Unavailable

ROOT_VARIABLE = "CARBONBENCH_POWERCAP"
_MICRO = 1e-6
# Two dies that show one counter differ by less than this.
_SAME_COUNTER_UJ = 1_000_000


class Rapl(Sensor):
    title, parts = "RAPL", ("host",)
    step_s = poll_s = 0.05  # The counters themselves move every millisecond.

    def __init__(self, gpu: Gpu | None) -> None:
        if shares_a_node():
            raise Unavailable(
                "RAPL counts the whole node, which this SLURM job may share with others.",
                "Submit it with --exclusive, where `squeue` works, or choose another sensor.",
            )
        root = Path(os.environ.get(ROOT_VARIABLE) or "/sys/class/powercap")
        try:
            zones = _without_mirrors(_zones(root))
        except PermissionError:
            raise Unavailable(
                "RAPL's counters can be read only by root.",
                f"Run `sudo chmod a+r {root}/intel-rapl:*/energy_uj`, again after each boot.",
            ) from None
        except (OSError, ValueError) as error:
            fix = "A container hides them: run outside it. Otherwise reload intel_rapl_msr."
            raise Unavailable(f"RAPL's counters cannot be read ({error}).", fix) from None
        if not zones:
            raise Unavailable(
                f"There are no RAPL counters in {root}.",
                "They need Linux on an Intel or AMD CPU, and `sudo modprobe intel_rapl_msr`. "
                "Virtual machines have none, and containers often hide them.",
            )
        self._files = [zone / "energy_uj" for zone in zones.values()]
        self.channels = [
            Signal(name, "host", "counter", _MICRO, _number(zone / "max_energy_range_uj"))
            for name, zone in zones.items()
        ]
        self._require_movement()

    def read(self) -> list[float | None]:
        return list(map(_number, self._files))

    def flaw(self) -> Unavailable | None:
        if all(channel.wraps_at for channel in self.channels):
            return None
        fix = "An episode in which a counter wraps is modelled."
        return Unavailable("A max_energy_range_uj cannot be read.", fix)

    def _require_movement(self) -> None:
        first, deadline = self.read(), time.monotonic() + 1
        while self.read() == first:
            if time.monotonic() > deadline:
                fix = "A virtual machine may show counters that it does not feed."
                raise Unavailable("RAPL's counters do not move.", fix)
            time.sleep(0.002)


def _zones(root: Path) -> dict[str, Path]:
    """Packages hold `core` and `uncore`, `psys` holds packages, and `intel-rapl-mmio` repeats."""
    zones = {}
    for zone in sorted(root.glob("intel-rapl:*")):
        name = (zone / "name").read_text().strip()
        if name.startswith("package-"):
            zones[name] = zone
        elif name == "dram":
            package = root / ":".join(zone.name.split(":")[:2])
            zones[f"{(package / 'name').read_text().strip()}/dram"] = zone
    return zones


def _without_mirrors(zones: dict[str, Path]) -> dict[str, Path]:
    """Some CPUs show one package's counter on each of its dies. Others count each die apart."""
    kept: dict[str, Path] = {}
    for name, zone in zones.items():
        _energy(zone)  # It must be readable, even where there is no other die.
        dies = (kept[other] for other in kept if _whole(other) == _whole(name))
        if not any(_mirrors(zone, die) for die in dies):
            kept[name] = zone
    return kept


def _whole(name: str) -> str:
    return re.sub(r"-die-\d+", "", name)


def _mirrors(zone: Path, other: Path) -> bool:
    """Read between two readings of the other, since this process may be held up at any time."""
    before, value, after = map(_energy, (other, zone, other))
    low, high = before - _SAME_COUNTER_UJ, after + _SAME_COUNTER_UJ
    return low < value < high if before <= after else not high <= value <= low


def _energy(zone: Path) -> int:
    return int((zone / "energy_uj").read_text())


def _number(path: Path) -> int | None:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return None
