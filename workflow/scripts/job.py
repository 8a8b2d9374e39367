"""One job of the workflow: `job.py KIND ARGUMENTS...`. It imports only what its kind needs."""

import sys
from collections.abc import Callable
from pathlib import Path

from carbonbench.core.exits import exit_on_mistake
from carbonbench.core.startup import collector_paused

with collector_paused():
    from carbonbench.core.store import Store
    from carbonbench.harness.jobs.isolation import claim_machine
    from carbonbench.study.data_specs import Span


def store_job(kind: str, key: str, span: str = "") -> Callable[[], object]:
    """Writes one entry. The three that are metered claim the machine themselves."""
    if kind == "data":
        from carbonbench.harness.jobs.data_jobs import store_pool

        return claim_machine()(lambda: store_pool(Store(), key))
    if kind == "episodes":
        from carbonbench.harness.jobs.data_jobs import store_episodes

        return claim_machine()(lambda: store_episodes(Store(), key, Span.parse(span)))
    if kind == "calibrate":
        from carbonbench.harness.jobs.calibration_job import store_calibration

        return lambda: store_calibration(Store(), key)
    if kind == "train":
        from carbonbench.harness.jobs.train_job import store_training

        return lambda: store_training(Store(), key)
    from carbonbench.harness.jobs.shard_job import store_shard

    return lambda: store_shard(Store(), key, Span.parse(span))


def results_job(stage: str, written: str, plan_key: str) -> Callable[[], object]:
    from carbonbench.harness.launching.stamps import run_stage

    folder = Path(written)
    if stage == "merge":
        from carbonbench.harness.merging.merge import merge

        return lambda: run_stage(stage, folder, plan_key, lambda plan: merge(plan, Store()))
    if stage == "verdict":
        from carbonbench.harness.merging.verdict import refuse_broken_configs

        return lambda: run_stage(stage, folder, plan_key, lambda _: refuse_broken_configs(folder))
    from carbonbench.report import stages

    write = {"stats": stages.statistics, "figures": stages.figures, "report": stages.page}[stage]
    return lambda: run_stage(stage, folder, plan_key, lambda _: write(folder))


with collector_paused():
    work = results_job(*sys.argv[2:]) if sys.argv[1] == "stage" else store_job(*sys.argv[1:])
with exit_on_mistake():
    work()
