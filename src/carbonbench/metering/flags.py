"""What may have disturbed a job's time and energy, by its name in the log's `flags`."""

FOREIGN_PROCESS = "foreign_gpu_process"
DESKTOP = "desktop_on_gpu"
BUSY_HOST = "busy_host"
EMULATED_BF16 = "emulated_bf16"
# Only the merge can tell these.
SLOW_MACHINE = "slow_machine"
SENSOR_FAULT = "sensor_fault"
BUSY_IDLE = "busy_calibration"
