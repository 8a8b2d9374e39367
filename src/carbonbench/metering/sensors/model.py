"""Modelled energy: time multiplied by a stated power. Nothing here is a measurement."""

import re
from dataclasses import dataclass
from functools import cache

from carbonbench.metering.machine import Cpu, Gpu
from carbonbench.metering.sensors.base import PARTS, Part, Sensor
from carbonbench.metering.settings import Hardware

# What a chip's own name and the table's may differ in.
_NOT_THE_CHIP = re.compile(
    r"""
    \(.*?\) | \b(cpu|processor|apu|mobile\ processor)\b
    | \b\d+th\ gen\b | \b(\d+|dual|triple|quad|six|eight|twelve|sixteen)-cores?\b
    | (\ 0)?\ +@.* | \ (with|w/)\ .* | \ radeon\ .*
    """,
    re.VERBOSE,
)


class ModelledEnergy(Sensor):
    """It has nothing to poll: the ledger's clocks are its readings."""

    title, parts = "Model", PARTS
    step_s = poll_s = 0.0

    def __init__(self, gpu: Gpu | None) -> None:
        self.channels = []

    def read(self) -> list[float | None]:
        return []


@dataclass(frozen=True)
class PowerModel:
    cpu_watts: float  # for one busy thread
    gpu_watts: float | None  # 0 for a job without a GPU, None where its power is unknown
    basis: dict[str, str]  # by part, in words

    def joules(self, part: Part, cpu_seconds: float, seconds: float) -> float | None:
        if part == "host":
            return cpu_seconds * self.cpu_watts
        if self.gpu_watts is None:
            return None if seconds else 0.0  # as for an episode that failed before it began
        return seconds * self.gpu_watts


@cache
def power_model(
    hardware: Hardware, cpu: Cpu, gpu: Gpu | None, at_power_limit: bool = True
) -> PowerModel:
    """The power limit overstates most loads, so it never stands in for a reading that failed."""
    declared = "declared in the study"
    cpu_watts, why = (hardware.cpu_watts, declared) if hardware.cpu_watts else _thread_watts(cpu)
    basis = {"host": f"CPU time x {cpu_watts:.3g} W a thread ({why})"}
    if gpu is None:
        return PowerModel(cpu_watts, 0.0, basis)
    watts = hardware.gpu_watts or (gpu.power_limit_watts if at_power_limit else None)
    why = declared if hardware.gpu_watts else "its power limit"
    basis["gpu"] = f"time x {watts:g} W ({why})" if watts else "unknown: declare hardware.gpu_watts"
    return PowerModel(cpu_watts, watts, basis)


def _thread_watts(cpu: Cpu) -> tuple[float, str]:
    from codecarbon.core.cpu import DEFAULT_POWER_PER_CORE

    if not cpu.threads_per_chip:
        return DEFAULT_POWER_PER_CORE, "CodeCarbon's default, as the machine is virtual"
    if listed := _listed_tdp(cpu.model):
        name, tdp = listed
        why = f"CodeCarbon's TDP for {name}, {tdp:g} W, over {cpu.threads_per_chip} threads"
        return tdp / cpu.threads_per_chip, why
    return DEFAULT_POWER_PER_CORE, "CodeCarbon's default for a CPU that it does not list"


def _listed_tdp(model: str) -> tuple[str, float] | None:
    """The row of CodeCarbon's table for this very chip. One with a like name can draw half."""
    import pandas as pd
    from codecarbon.input import DataSource

    table = DataSource().get_cpu_power_data()
    watts = pd.to_numeric(table.set_index("Name")["TDP"], errors="coerce").dropna()
    chip = _chip(model)
    rows = {tdp: name for name, tdp in watts.items() if _chip(name) == chip}
    # Some chips were sold at several powers under one name.
    return next((name, tdp) for tdp, name in rows.items()) if len(rows) == 1 else None


def _chip(name: str) -> str:
    return re.sub(r"[^a-z0-9+.]", "", _NOT_THE_CHIP.sub("", name.lower()))
