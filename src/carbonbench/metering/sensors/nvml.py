"""One NVIDIA GPU's whole board: its energy counter (Volta and newer), or else its power."""

from contextlib import suppress

from carbonbench.metering.machine import Gpu, is_mig_slice
from carbonbench.metering.sensors.base import Sensor, Signal, Unavailable

_MILLI = 1e-3
_MODEL_IT = "Declare hardware.gpu_watts to model its energy."


class Nvml(Sensor):
    title, parts = "NVML", ("gpu",)
    step_s = 0.1  # The driver updates both readings every 20 to 100 ms.

    def __init__(self, gpu: Gpu | None) -> None:
        import pynvml

        if gpu is None:
            raise Unavailable("No NVIDIA GPU is in use.", "Choose another sensor or device.")
        if is_mig_slice(gpu):
            cause = "A MIG slice cannot be measured, as NVML reads only the whole board."
            raise Unavailable(cause, f"Use a whole GPU. {_MODEL_IT}")
        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            # Not by index, which CUDA and NVML count differently.
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
        except pynvml.NVMLError as error:
            fix = "Check the driver with nvidia-smi."
            raise Unavailable(f"NVML cannot open {gpu.uuid} ({error}).", fix) from None
        self._query = pynvml.nvmlDeviceGetTotalEnergyConsumption
        self.channels = [Signal("energy", "gpu", "counter", _MILLI)]
        # Polling every 20 ms would leave a shard of 0.2 s up to 4% off.
        self.poll_s, self.keeps_changes_only = 0.005, True
        if not self._answers():
            self._query = pynvml.nvmlDeviceGetPowerUsage
            self.channels = [Signal("power", "gpu", "power", _MILLI)]
            self.poll_s, self.keeps_changes_only = 0.02, False
            self.age_s = 0.03  # half of a typical time between updates
        if not self._answers():
            self.close()
            raise Unavailable(f"The {gpu.model} reports neither energy nor power.", _MODEL_IT)

    def read(self) -> list[float | None]:
        try:
            # Virtual GPUs, and busy drivers, may answer with 0 rather than an error.
            return [self._query(self._handle) or None]
        except self._nvml.NVMLError:
            return [None]

    def _answers(self) -> bool:
        return any(self.read()[0] for _ in range(3))

    def close(self) -> None:
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlShutdown()
