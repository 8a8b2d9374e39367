"""Which sensor reads each part of the machine, and why."""

from dataclasses import dataclass

from carbonbench.metering.machine import Gpu, visible_gpus
from carbonbench.metering.sensors.base import Unavailable
from carbonbench.metering.sensors.registry import sensor_class
from carbonbench.metering.settings import Hardware


@dataclass(frozen=True)
class SensorChoice:
    sensor: str
    why: str

    @property
    def shown(self) -> str:
        return "model (an estimate from time)" if self.sensor == "model" else self.sensor

    def __str__(self) -> str:
        return f"{self.shown}. {self.why}"


def refusal(sensor: str, gpu: Gpu | None = None) -> Unavailable | None:
    """Why the sensor cannot be read here, or None if it can."""
    try:
        sensor_class(sensor)(gpu).close()
    except Unavailable as reason:
        return reason
    return None


def host_sensor(hardware: Hardware) -> SensorChoice:
    """A declared CPU is a cluster's, of which this machine says nothing."""
    if (asked := hardware.sensor) != "auto":
        if "host" not in (sensor := sensor_class(asked)).parts:
            return SensorChoice("model", f"The study asks for {sensor.title} alone.")
        if not hardware.cpu_model and (reason := refusal(asked)):
            raise reason
        return SensorChoice(asked, "The study asks for it.")
    by_name = "`sensor: rapl` measures it, one job at a time."
    if hardware.cpu_model:
        return SensorChoice("model", f"Jobs share the CPUs of a cluster's nodes. {by_name}")
    if reason := refusal("rapl"):
        return SensorChoice("model", f"{reason.cause} `carbonbench doctor` says how to mend that.")
    if hardware.device != "cpu" and len(visible_gpus()) > 1:
        return SensorChoice("model", f"Jobs on several GPUs share the CPU. {by_name}")
    return SensorChoice("rapl", "Its counters can be read, so jobs run one at a time.")


def gpu_sensor(hardware: Hardware, gpu: Gpu | None) -> SensorChoice:
    """`gpu` is None for a cluster's. A job whose GPU cannot be read says so itself."""
    if (asked := hardware.sensor) != "auto" and "gpu" in sensor_class(asked).parts:
        if reason := gpu and refusal(asked, gpu):
            raise reason
        return SensorChoice(asked, "The study asks for it.")
    return SensorChoice(
        "nvml", str((gpu and refusal("nvml", gpu)) or "Each job reads its own GPU.")
    )
