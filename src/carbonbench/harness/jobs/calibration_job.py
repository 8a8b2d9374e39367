"""The job that calibrates a kind of machine."""

import os

from carbonbench.core.store import Store
from carbonbench.harness.jobs.entries import frozen, once
from carbonbench.harness.jobs.isolation import claim_devices
from carbonbench.metering.calibration import run_calibration
from carbonbench.metering.machine import detect_cpu, usable_cores
from carbonbench.study.specs import Calibration
from carbonbench.study.summary import EntrySummary


def store_calibration(store: Store, key: str) -> None:
    spec = frozen(store, Calibration, key)

    def make() -> tuple[object, EntrySummary]:
        cpu = detect_cpu()
        spec.hardware.check_cpu(cpu, usable_cores())
        with claim_devices(spec.hardware) as gpu:
            if gpu:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
            return run_calibration(
                spec.hardware, cpu, gpu, spec.seconds
            ).model_dump(), EntrySummary()

    once(store, spec.address, make)
