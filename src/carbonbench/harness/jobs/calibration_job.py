"""The job that calibrates a kind of machine."""

import os
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from carbonbench.core.store import Store
from carbonbench.harness.jobs.entries import frozen, once
from carbonbench.harness.jobs.isolation import claim_devices
from carbonbench.metering.calibration import calibrate
from carbonbench.metering.ledger import cpu_time
from carbonbench.metering.machine import detect_cpu, usable_cores
from carbonbench.study.specs import Calibration


def store_calibration(store: Store, key: str) -> None:
    spec = frozen(store, Calibration, key)

    def make() -> tuple[Any, dict[str, Any]]:
        cpu = detect_cpu()
        spec.hardware.check_cpu(cpu, usable_cores())
        with claim_devices(spec.hardware) as gpu:
            if gpu:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
            started, cpu_before = datetime.now(UTC).isoformat(timespec="seconds"), cpu_time()
            record = calibrate(spec.hardware, gpu, spec.seconds)
        place = {"node": platform.node(), "started": started, "cpu": asdict(cpu)}
        used = {"gpu": gpu and asdict(gpu), "cpu_seconds": cpu_time() - cpu_before}
        return place | used | record, {}

    once(store, spec.address, make)
