"""The hardware that a job's costs describe. It is part of the job's key."""

from fnmatch import fnmatchcase
from functools import cached_property
from importlib import metadata

from carbonbench.core.errors import UserError
from carbonbench.core.settings import Settings
from carbonbench.metering.machine import (
    Cpu,
    Gpu,
    detect_cpu,
    emulates_bf16,
    is_before_ampere,
    visible_gpus,
)
from carbonbench.metering.sensors.choice import gpu_sensor, host_sensor
from carbonbench.metering.settings import Hardware


class Profile(Settings):
    cpu_model: str
    gpu_model: str | None = None
    precision: str = "fp32"
    threads: int = 1
    host_sensor: str = "model"
    gpu_sensor: str | None = None
    batch_tokens: int | None = None
    fast_paths: bool = True

    @property
    def device(self) -> str:
        return "cuda" if self.gpu_model else "cpu"

    @property
    def reads_host(self) -> bool:
        """Such a sensor sees every process, so its job must be alone on the machine."""
        return self.host_sensor != "model"

    def check_cpu(self, cpu: Cpu, cores: int) -> None:
        if not _is_model(cpu.model, self.cpu_model):
            raise _other_hardware("cpu_model", self.cpu_model, f"'{cpu.model}'")
        if cores < self.threads:
            raise UserError(
                f"The study needs {self.threads} threads, but this job has {cores} cores.",
                "Lower protocol.threads, or give the job more cores.",
            )

    def accepts(self, gpu: Gpu) -> bool:
        return _is_model(gpu.model, self.gpu_model or "")

    def matching_gpus(self, gpus: list[Gpu]) -> list[Gpu]:
        if matching := list(filter(self.accepts, gpus)):
            return matching
        found = f"'{gpus[0].model}'" if gpus else "no GPU"
        raise _other_hardware("gpu_model", self.gpu_model, found)


class ProfileResolver:
    """Replaces each `auto` with what this machine has."""

    def __init__(
        self, hardware: Hardware, threads: int, batch_tokens: int | None, fast_paths: bool = True
    ) -> None:
        self._hardware, self._batch_tokens, self._fast_paths = hardware, batch_tokens, fast_paths
        self.sensors = {"host": host_sensor(hardware)}  # and the GPU's, once a job needs one
        cpu_model = hardware.cpu_model or detect_cpu().model
        self._plain = Profile(
            cpu_model=cpu_model, threads=threads, host_sensor=self.sensors["host"].sensor
        )

    def for_job(self, runs_model: bool) -> Profile:
        """A job with no model is the same job whatever the device and precision."""
        return self._with_model if runs_model else self._plain

    @cached_property
    def _with_model(self) -> Profile:
        gpu_model, precision = self._gpu_model(), self._hardware.precision
        has_bf16 = False
        if gpu_model:
            here = None if self._hardware.gpu_model else visible_gpus()[0]
            self.sensors["gpu"] = gpu_sensor(self._hardware, here)
            has_bf16 = not (emulates_bf16(here) if here else is_before_ampere(gpu_model))
        if precision == "auto":
            # Not fp16, in which models that were trained in bf16 can overflow.
            precision = "bf16" if has_bf16 else "fp32"
        return self._plain.model_copy(
            update={
                "gpu_sensor": self.sensors["gpu"].sensor if gpu_model else None,
                "gpu_model": gpu_model,
                "precision": precision,
                "batch_tokens": self._batch_tokens,
                "fast_paths": self._fast_paths,
            }
        )

    def _gpu_model(self) -> str | None:
        device, declared = self._hardware.device, self._hardware.gpu_model
        if device == "cpu":
            return None
        if declared:
            return declared
        gpus = visible_gpus()
        if device == "cuda" and not gpus:
            raise UserError(
                "The device is cuda, but this machine shows no NVIDIA GPU.",
                "Set the device to cpu or, for a cluster, declare the nodes' hardware.gpu_model.",
            )
        usable = gpus and (device == "cuda" or not metadata.version("torch").endswith("+cpu"))
        return gpus[0].model if usable else None


def _is_model(found: str, pattern: str) -> bool:
    return found == pattern or fnmatchcase(found.casefold(), pattern.casefold())


def _other_hardware(key: str, expected: str | None, found: str) -> UserError:
    return UserError(
        f"The study is for '{expected}', but this job landed on {found}, so it did not run.",
        f"Send jobs to such nodes, or declare what the nodes have in hardware.{key}.",
    )
