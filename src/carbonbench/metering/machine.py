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
from typing import Any

import psutil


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


def gpu_state(gpu: Gpu) -> dict[str, Any]:
    """The driver, and the settings that decide its clocks. What it does not tell is left out."""
    import pynvml

    state: dict[str, Any] = {}
    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        queries: dict[str, Callable[[], Any]] = {
            "driver": pynvml.nvmlSystemGetDriverVersion,
            "persistence_mode": lambda: bool(pynvml.nvmlDeviceGetPersistenceMode(handle)),
            "max_sm_clock_mhz": lambda: pynvml.nvmlDeviceGetMaxClockInfo(
                handle, pynvml.NVML_CLOCK_SM
            ),
        }
        for name, query in queries.items():
            with suppress(pynvml.NVMLError):
                state[name] = query()
    return state


def gpu_watts(gpu: Gpu) -> float | None:
    """From Ampere on, but for the A100, this is a mean over the last second."""
    import pynvml

    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        return pynvml.nvmlDeviceGetPowerUsage(handle) / 1000 or None
    return None


def gpu_processes(gpu: Gpu, kind: str = "Compute") -> set[int]:
    """Or `Graphics`. Their ids are the host's, which differ from those inside a container."""
    import pynvml

    found: set[int] = set()
    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        found.update(p.pid for p in getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses")(handle))
    return found


@contextmanager
def _nvml() -> Iterator[None]:
    import pynvml

    pynvml.nvmlInit()  # It counts its callers, so this ends no other's use of it.
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def is_mig_slice(gpu: Gpu) -> bool:
    """A board in MIG mode gives CUDA one slice, even when it is named by the board's UUID."""
    import pynvml

    with suppress(pynvml.NVMLError), _nvml():
        mode, _ = pynvml.nvmlDeviceGetMigMode(pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid))
        if mode == pynvml.NVML_DEVICE_MIG_ENABLE:
            return True
    return gpu.uuid.startswith("MIG-")


def emulates_bf16(gpu: Gpu) -> bool:
    """Torch offers bf16 on any GPU, but those before Ampere have no such arithmetic."""
    import pynvml

    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        major, _ = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        return major < 8
    return is_before_ampere(gpu.model)


def is_before_ampere(gpu_model: str) -> bool:
    """By its name, for a GPU that cannot be asked."""
    names = r"tesla|titan|quadro|gtx|rtx 20[678]0|t4g?|v100s?|p100|p40?|m[46]0|k[48]0"
    return bool(re.search(rf"\b({names})\b", gpu_model, re.IGNORECASE))


def nvml_index(gpu: Gpu) -> int:
    import pynvml

    with _nvml():
        return pynvml.nvmlDeviceGetIndex(pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid))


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
