"""What hardware this is, found without torch."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from carbonbench.core.record import Record

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Cpu:
    model: str
    # None in a virtual machine, which sees only some of the chip's threads.
    threads_per_chip: int | None


@dataclass(frozen=True)
class Gpu:
    model: str
    uuid: str
    power_limit_watts: float | None


class GpuState(Record):
    """The driver, and the settings that decide its clocks. What it does not tell is left out."""

    driver: str | None = None
    persistence_mode: bool | None = None
    max_sm_clock_mhz: int | None = None


def detect_cpu() -> Cpu:
    threads = os.cpu_count() or 1
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return Cpu(subprocess.check_output(command, text=True).strip(), threads)
    return parse_cpuinfo(Path("/proc/cpuinfo").read_text(), threads)


def parse_cpuinfo(text: str, threads: int) -> Cpu:
    # Arm kernels give no model name.
    name = re.search(r"^model name\s*: (.+)", text, re.MULTILINE)
    chips = len(set(re.findall(r"^physical id.*", text, re.MULTILINE))) or 1
    virtual = re.search(r"^flags.* hypervisor\b", text, re.MULTILINE)
    model = " ".join(name[1].split()) if name else platform.machine()
    return Cpu(model, None if virtual else threads // chips)


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def shares_a_node() -> bool:
    """Whether this process is in a SLURM job that is not known to have its node to itself."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return False

    def squeue(fields: str) -> subprocess.CompletedProcess[str]:
        command = ["squeue", "--noheader", f"--jobs={job}", fields]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    try:
        # From SLURM 26.05 on, OverSubscribe is NO on a shared node too, and Exclusive tells.
        told, alone = squeue("--Format=OverSubscribe,Exclusive"), ("NO NODE", "NO TOPO")
        if "invalid job format specification: exclusive" in told.stderr.casefold():
            told, alone = squeue("--format=%h"), ("NO", "EXCLUSIVE")
    except (OSError, subprocess.SubprocessError):
        return True
    jobs = {" ".join(line.split()) for line in told.stdout.splitlines()}
    return bool(told.returncode) or not jobs or not jobs.issubset(alone)


def cpu_governors() -> str | None:
    files = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cpufreq/scaling_governor")
    return ", ".join(sorted({file.read_text().strip() for file in files})) or None


@contextmanager
def _nvml() -> Iterator[Any]:
    import pynvml

    pynvml.nvmlInit()  # It counts its callers, so this ends no other's use of it.
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _ask(gpu: Gpu, query: Callable[[Any, Any], Answer]) -> Answer | None:
    """`query(pynvml, handle)`, or None where NVML does not tell."""
    from pynvml import NVMLError

    with suppress(NVMLError), _nvml() as nvml:
        return query(nvml, nvml.nvmlDeviceGetHandleByUUID(gpu.uuid))
    return None


def gpu_state(gpu: Gpu) -> GpuState:
    queries = {
        "driver": lambda nvml, _: nvml.nvmlSystemGetDriverVersion(),
        "persistence_mode": lambda nvml, own: bool(nvml.nvmlDeviceGetPersistenceMode(own)),
        "max_sm_clock_mhz": lambda nvml, own: nvml.nvmlDeviceGetMaxClockInfo(
            own, nvml.NVML_CLOCK_SM
        ),
    }
    told = {name: _ask(gpu, query) for name, query in queries.items()}
    return GpuState(**{name: value for name, value in told.items() if value is not None})


def gpu_watts(gpu: Gpu) -> float | None:
    """From Ampere on, but for the A100, this is a mean over the last second."""
    return _ask(gpu, lambda nvml, own: nvml.nvmlDeviceGetPowerUsage(own) / 1000) or None


def gpu_processes(gpu: Gpu, kind: str = "Compute") -> set[int]:
    """Or `Graphics`. Their ids are the host's, which differ from those inside a container."""
    query = f"nvmlDeviceGet{kind}RunningProcesses"
    running = _ask(gpu, lambda nvml, own: getattr(nvml, query)(own))
    return {process.pid for process in running or ()}


def is_mig_slice(gpu: Gpu) -> bool:
    """A board in MIG mode gives CUDA one slice, even when it is named by the board's UUID."""
    enabled = _ask(
        gpu, lambda nvml, own: nvml.nvmlDeviceGetMigMode(own)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    )
    return enabled or gpu.uuid.startswith("MIG-")


def emulates_bf16(gpu: Gpu) -> bool:
    """Torch offers bf16 on any GPU, but those before Ampere have no such arithmetic."""
    capability = _ask(gpu, lambda nvml, own: nvml.nvmlDeviceGetCudaComputeCapability(own))
    return capability[0] < 8 if capability else is_before_ampere(gpu.model)


def is_before_ampere(gpu_model: str) -> bool:
    """By its name, for a GPU that cannot be asked."""
    names = r"tesla|titan|quadro|gtx|rtx 20[678]0|t4g?|v100s?|p100|p40?|m[46]0|k[48]0"
    return bool(re.search(rf"\b({names})\b", gpu_model, re.IGNORECASE))


def nvml_index(gpu: Gpu) -> int:
    with _nvml() as nvml:
        return nvml.nvmlDeviceGetIndex(nvml.nvmlDeviceGetHandleByUUID(gpu.uuid))


def nvml_error() -> str | None:
    """Why NVML does not start, if it does not."""
    import pynvml

    try:
        with _nvml():
            return None
    except pynvml.NVMLError as error:
        return str(error)


def visible_gpus() -> list[Gpu]:
    """The NVIDIA GPUs that CUDA_VISIBLE_DEVICES leaves to this process."""
    import pynvml

    visible: list[Gpu] = []
    # CUDA ignores everything from the first invalid entry on.
    with suppress(pynvml.NVMLError), _nvml():
        present = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            # NVML also counts GPUs that are lost or that a cgroup withholds. CUDA does not.
            with suppress(pynvml.NVMLError):
                present.append(_described(pynvml.nvmlDeviceGetHandleByIndex(index)))
        if (selection := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
            return present
        for name in map(str.strip, selection.split(",")):
            if name.startswith("MIG-"):
                visible.append(_described(pynvml.nvmlDeviceGetHandleByUUID(name), name))
                continue
            # An index counts in NVML's order, as nvidia-smi and SLURM do. A UUID may be cut short.
            matches = [
                gpu
                for index, gpu in enumerate(present)
                if name == str(index) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
            ]
            if len(matches) != 1:
                break
            visible += matches
    return visible


def _described(handle: object, uuid: str | None = None) -> Gpu:
    import pynvml

    watts = None
    with suppress(pynvml.NVMLError):
        watts = pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000
    return Gpu(pynvml.nvmlDeviceGetName(handle), uuid or pynvml.nvmlDeviceGetUUID(handle), watts)
