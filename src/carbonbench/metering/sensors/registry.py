"""The sensors, by their names in `hardware.sensor`."""

from pkgutil import resolve_name

from carbonbench.metering.sensors.base import Sensor

SENSORS = {
    "nvml": "carbonbench.metering.sensors.nvml:Nvml",
    "rapl": "carbonbench.metering.sensors.rapl:Rapl",
    "codecarbon": "carbonbench.metering.sensors.code_carbon:CodeCarbon",
    "model": "carbonbench.metering.sensors.model:ModelledEnergy",
}


def sensor_class(name: str) -> type[Sensor]:
    return resolve_name(SENSORS[name])
