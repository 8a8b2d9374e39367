"""One job of the workflow: `job.py KIND ARGUMENTS...`. It imports only what its kind needs."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from carbonbench.core import events
from carbonbench.core.exits import exit_on_mistake
from carbonbench.core.startup import collector_paused

with collector_paused():
    from carbonbench.core.store import Store


def store_job(kind: str, name: str) -> Callable[[], object]:
    if kind == "calibrate":
        from carbonbench.harness.jobs.calibration_job import store_calibration

        def calibrate() -> None:
            events.emit("stage", stage=kind)
            store_calibration(Store(), name)
            events.emit("stage", stage="")

        return calibrate
    if kind == "train":
        from carbonbench.harness.jobs.train_job import store_training

        return lambda: store_training(Store(), name)
    from carbonbench.harness.jobs.variables import RUN
    from carbonbench.harness.launching.steps import run_frozen

    return lambda: run_frozen(Store(), os.environ[RUN], name)


def results_job(rule: str, written: str, plan_key: str) -> Callable[[], object]:
    from carbonbench.harness.launching.stamps import run_stages
    from carbonbench.study.inventory import Inventory
    from carbonbench.study.plan import Plan

    folder = Path(written)

    def work(stage: str, plan: Plan, inventory: Inventory | None) -> list[Path]:
        if stage == "merge":
            with collector_paused():
                from carbonbench.harness.merging.merge import merge

            return merge(plan, Store(), inventory)
        with collector_paused():
            from carbonbench.harness.merging.verdict import refuse_broken_configs
            from carbonbench.report import stages

        reading = {"stats": stages.statistics, "figures": stages.figures, "report": stages.page}
        return reading[stage](folder) if stage in reading else refuse_broken_configs(plan)

    return lambda: run_stages(rule, folder, plan_key, work)


with collector_paused():
    work = results_job(*sys.argv[2:]) if sys.argv[1] == "stage" else store_job(*sys.argv[1:])
with exit_on_mistake():
    work()
