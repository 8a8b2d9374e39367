"""Running a job that stores several entries: episodes, or shards."""

from itertools import groupby

from carbonbench.core import events
from carbonbench.core.startup import collector_paused
from carbonbench.core.store import DamagedEntry, Store
from carbonbench.harness.jobs import data_jobs
from carbonbench.harness.jobs.isolation import claim_machine
from carbonbench.study.specs import Job, job_address


def run_frozen(store: Store, run: str, name: str) -> None:
    if (body := store.recall(address := job_address(run, name))) is None:
        raise DamagedEntry(store.path(address))
    run_steps(store, Job.model_validate(body))


def run_steps(store: Store, job: Job) -> None:
    if job.pool:
        events.emit("stage", stage="episodes")
        with claim_machine():
            data_jobs.store_pool(store, job.pool)
            for key, steps in groupby(job.steps, lambda step: step.keys[0]):
                data_jobs.store_episodes(store, key, *(step.span for step in steps))
        events.emit("stage", stage="")
        return
    with collector_paused():
        from carbonbench.harness.jobs.shard_job import store_shards
    store_shards(store, [(step.keys, step.span) for step in job.steps])
