"""What this machine has, what of it can be measured, and how to mend what cannot."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Literal

import psutil

from carbonbench.metering import machine
from carbonbench.metering.machine import Gpu
from carbonbench.metering.sensors.base import Sensor, Unavailable
from carbonbench.metering.sensors.choice import host_sensor
from carbonbench.metering.sensors.model import power_model
from carbonbench.metering.sensors.registry import SENSORS, sensor_class
from carbonbench.metering.settings import Hardware


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "note", "problem"]
    fact: str
    fix: str = ""


def diagnose() -> Iterator[Finding]:
    cpu, gpus = machine.detect_cpu(), machine.visible_gpus()
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    virtual = "" if cpu.threads_per_chip else ", in a virtual machine"
    yield Finding("CPU", "ok", f"{cpu.model}, {machine.usable_cores()} cores, {memory}{virtual}")
    yield from _clocks_and_load()
    yield from _gpus(gpus)
    yield _torch(bool(gpus))
    for sensor in (sensor_class(name) for name in SENSORS if name != "model"):
        if "host" in sensor.parts:
            yield _sensor(sensor.title, sensor, None)
        else:
            for index, gpu in enumerate(gpus):
                yield _sensor(f"{sensor.title}, GPU {index}", sensor, gpu)
    yield Finding("Model", "ok", power_model(Hardware(), cpu, None).basis["host"])
    on_gpu = "; for a GPU, nvml" if gpus else ""
    yield Finding("sensor: auto", "ok", f"For the host, {host_sensor(Hardware()).shown}{on_gpu}.")


def _clocks_and_load() -> Iterator[Finding]:
    governors = machine.cpu_governors()
    if governors not in (None, "performance"):
        fix = "For steadier times, run `sudo cpupower frequency-set -g performance`."
        yield Finding("Governor", "note", f"The clocks follow the load ({governors}).", fix)
    if (busy := sum(psutil.cpu_percent(0.3, percpu=True)) / 100) > 0.5:
        fact = f"Other work keeps {busy:.1f} cores busy, which slows jobs and which RAPL counts."
        yield Finding("Load", "note", fact, "Measure on a quiet machine.")


def _gpus(gpus: list[Gpu]) -> Iterator[Finding]:
    if not gpus:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        fix = "If there is one, check its driver with nvidia-smi"
        fix += "." if hidden is None else f", and CUDA_VISIBLE_DEVICES, which is '{hidden}'."
        why = f" (NVML: {error})" if (error := machine.nvml_error()) else ""
        fact = f"No NVIDIA GPU is visible{why}, so models run on the CPU."
        yield Finding("GPU", "note", fact, fix)
    for index, gpu in enumerate(gpus):
        driver = machine.gpu_state(gpu).driver or "unknown"
        yield Finding(f"GPU {index}", "ok", f"{gpu.model}, {gpu.uuid}, driver {driver}")
        if others := sorted(machine.gpu_processes(gpu) | machine.gpu_processes(gpu, "Graphics")):
            fact = f"Other processes use it, and NVML would count them: ids {others}."
            fix = "End them, or leave this GPU out of CUDA_VISIBLE_DEVICES."
            yield Finding(f"GPU {index}", "problem", fact, fix)


def _torch(has_gpu: bool) -> Finding:
    version = metadata.version("torch")
    if has_gpu:
        import torch

        # Its version's name shows neither conda's CPU build, nor a driver too old for it.
        if not torch.cuda.is_available():
            built = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
            fact = f"{version}, built for {built}, cannot use the GPU."
            fix = "Install a build for the CUDA version that nvidia-smi shows, or use --use-conda."
            return Finding("torch", "problem", fact, fix)
    return Finding("torch", "ok", version)


def _sensor(subject: str, kind: type[Sensor], gpu: Gpu | None) -> Finding:
    try:
        sensor = kind(gpu)
    except Unavailable as reason:
        return Finding(subject, "problem", reason.cause, reason.fix)
    sensor.close()
    if not all(channel.measured for channel in sensor.channels):
        return Finding(subject, "note", "It finds no counter, and would estimate from CPU load.")
    read = ", ".join(f"{channel.name} ({channel.kind})" for channel in sensor.channels)
    if flaw := sensor.flaw():
        return Finding(subject, "problem", f"Reads {read}. {flaw.cause}", flaw.fix)
    return Finding(subject, "ok", f"Reads {read}.")
