"""CodeCarbon's offline tracker. Its online one contacts other hosts, and is never built."""

from typing import Any

from carbonbench.metering.carbon import JOULES_PER_KWH
from carbonbench.metering.machine import Gpu, is_mig_slice, nvml_index, shares_a_node
from carbonbench.metering.sensors.base import PARTS, Sensor, Signal, Unavailable

# A user's .codecarbon.config or environment decides whatever is not passed.
_SETTINGS: dict[str, Any] = {
    # Each of these could otherwise reach a host, or write a file.
    "output_methods": [],
    "emissions_endpoint": None,
    "electricitymaps_api_token": "",
    "use_national_grid_eso_api": False,
    "live_output_file": None,
    "output_dir": ".",
    # Each of these could otherwise change the energy, or fail.
    "pue": 1.0,
    "force_cpu_power": None,
    "force_mode_cpu_load": False,
    "force_mode_constant": False,
    "force_ram_power": 0,  # Without a counter, DRAM would be a constant guess.
    "rapl_include_dram": False,  # If true, it reads DRAM but adds it to no total.
    "rapl_prefer_psys": False,
    "tracking_mode": "process",  # Where it estimates, other processes are not billed.
    "country_iso_code": "USA",  # for emissions that are never read
    "cloud_provider": None,
    "allow_multiple_runs": True,
    "measure_power_secs": 3600,
    "api_call_interval": -1,
    "log_level": "critical",
}
_ESTIMATES = ("cpu_load", "constant")


class CodeCarbon(Sensor):
    title, parts = "CodeCarbon", PARTS
    step_s = poll_s = 0.2

    def __init__(self, gpu: Gpu | None) -> None:
        from codecarbon import OfflineEmissionsTracker
        from codecarbon.external.logger import set_logger_level
        from codecarbon.output_methods.base_output import BaseOutput

        if shares_a_node():
            raise Unavailable(
                "CodeCarbon may count the whole node, which this SLURM job may share with others.",
                "Submit it with --exclusive, where `squeue` works, or choose another sensor.",
            )
        if gpu and is_mig_slice(gpu):
            raise Unavailable("A MIG slice cannot be measured.", "Choose another sensor.")
        set_logger_level(_SETTINGS["log_level"])  # It talks before it reads that setting.
        totals = self._totals = list[Any]()

        class Keep(BaseOutput):
            def out(self, total: Any, delta: Any) -> None:
                totals.append(total)

        # By index: it strips a UUID's first letter, finds no such GPU, and then reports 0.
        ids = [nvml_index(gpu)] if gpu else []
        self._tracker = OfflineEmissionsTracker(output_handlers=[Keep()], gpu_ids=ids, **_SETTINGS)
        self._tracker.start()
        # It offers no public way to learn what it found, nor whether it reads or estimates.
        devices = self._tracker._hardware
        if gpu and not any(hasattr(device, "gpu_ids") for device in devices):
            self.close()
            fix = "It needs nvidia-smi on the PATH, and every GPU readable. Or choose `nvml`."
            raise Unavailable(f"CodeCarbon does not find the {gpu.model}.", fix)
        modes = [getattr(device, "_mode", None) for device in devices]
        measured = not any(mode in _ESTIMATES for mode in modes)
        self.channels = [Signal("cpu", "host", "counter", JOULES_PER_KWH, measured=measured)]
        self.channels += [Signal("gpu", "gpu", "counter", JOULES_PER_KWH)] if gpu else []
        if None in self.read():
            self.close()
            raise Unavailable("CodeCarbon's tracker did not start.", "Choose another sensor.")

    def read(self) -> list[float | None]:
        self._tracker.flush()  # It swallows its own errors, and then reports nothing.
        total = self._totals.pop() if self._totals else None
        return [total and getattr(total, f"{channel.name}_energy") for channel in self.channels]

    def close(self) -> None:
        self._tracker.stop()
