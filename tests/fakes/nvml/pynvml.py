"""Stands in for NVIDIA's driver, with its documented units, errors and update rate.

FAKE_GPUS lists the models. FAKE_GPU_READINGS lists what they report, of `energy` and `power`.
A model called `Locked` may not be opened, and one that ends in `Sliced` is in MIG mode.
One called `Old` is from before Ampere. Every MIG slice exists but `MIG-gone`.
GPU n rests at 60 + 100 n Watts. FAKE_GPU_STATE names a folder in which `<uuid>.load` holds lines of
"began ended extra-Watts" on the monotonic clock, and `<uuid>.pids` the ids of its processes.
"""

import math
import os
import time
from pathlib import Path
from types import SimpleNamespace

NVML_CLOCK_SM = NVML_DEVICE_MIG_ENABLE = 1
update_s = 0.1
counted_share = 1
clock = time.monotonic
_users = 0


class NVMLError(Exception):
    pass


class NVMLError_LibraryNotFound(NVMLError):
    pass


class NVMLError_Uninitialized(NVMLError):
    pass


class NVMLError_NotFound(NVMLError):
    pass


class NVMLError_NotSupported(NVMLError):
    pass


class NVMLError_NoPermission(NVMLError):
    pass


def _models():
    if not _users:
        raise NVMLError_Uninitialized("Uninitialized")
    return os.environ["FAKE_GPUS"].split(",")


def _state(handle, kind):
    path = Path(os.environ.get("FAKE_GPU_STATE", "")) / f"{nvmlDeviceGetUUID(handle)}.{kind}"
    return path.read_text().splitlines() if path.exists() else []


def loads(handle):
    return [tuple(map(float, line.split())) for line in _state(handle, "load")]


def _last_update(handle, reading):
    _models()
    if handle == "MIG" or reading not in os.environ.get("FAKE_GPU_READINGS", "energy,power"):
        raise NVMLError_NotSupported("Not Supported")
    return math.floor(clock() / update_s) * update_s


def nvmlInit():
    global _users
    if not os.environ.get("FAKE_GPUS"):
        raise NVMLError_LibraryNotFound("NVML Shared Library Not Found")
    _users += 1


def nvmlShutdown():
    global _users
    _models()
    _users -= 1


def nvmlSystemGetDriverVersion():
    return "580.65.06"


def nvmlDeviceGetCount():
    return len(_models())


def nvmlDeviceGetHandleByIndex(index):
    if _models()[index] == "Locked":
        raise NVMLError_NoPermission("Insufficient Permissions")
    return index


def nvmlDeviceGetIndex(handle):
    return handle


def nvmlDeviceGetMigMode(handle):
    """The current mode, and the pending one."""
    if not nvmlDeviceGetName(handle).endswith("Sliced"):
        raise NVMLError_NotSupported("Not Supported")
    return [NVML_DEVICE_MIG_ENABLE] * 2


def nvmlDeviceGetMemoryInfo(handle):
    return SimpleNamespace(total=2**34, free=2**34, used=0)


def nvmlDeviceGetHandleByUUID(uuid):
    for handle in range(nvmlDeviceGetCount()):
        if nvmlDeviceGetUUID(handle) == uuid:
            return handle
    if uuid.startswith("MIG-") and uuid != "MIG-gone":
        return "MIG"
    raise NVMLError_NotFound("Not Found")


def nvmlDeviceGetName(handle):
    return f"{_models()[0]} MIG 1g.10gb" if handle == "MIG" else _models()[handle]


def nvmlDeviceGetCudaComputeCapability(handle):
    return (7, 5) if nvmlDeviceGetName(handle) == "Old" else (8, 0)


def nvmlDeviceGetUUID(handle):
    return f"GPU-{handle}{handle}fake"


def nvmlDeviceGetEnforcedPowerLimit(handle):
    if handle == "MIG":
        raise NVMLError_NotSupported("Not Supported")
    return 250_000  # milliwatts


def nvmlDeviceGetTotalEnergyConsumption(handle):
    """Whole millijoules since the driver was loaded."""
    now = _last_update(handle, "energy")
    extra = sum(watts * max(0, min(now, ended) - began) for began, ended, watts in loads(handle))
    return round(1000 * counted_share * ((60 + 100 * handle) * now + extra))


def nvmlDeviceGetPowerUsage(handle):
    """Whole milliwatts."""
    now = _last_update(handle, "power")
    extra = sum(watts for began, ended, watts in loads(handle) if began <= now < ended)
    return round(1000 * (60 + 100 * handle + extra))


def nvmlDeviceGetComputeRunningProcesses(handle):
    return [SimpleNamespace(pid=int(pid)) for pid in _state(handle, "pids")]


def nvmlDeviceGetGraphicsRunningProcesses(handle):
    return []


def nvmlDeviceGetPersistenceMode(handle):
    raise NVMLError_NotSupported("Not Supported")


def nvmlDeviceGetMaxClockInfo(handle, clock_type):
    return 1980
