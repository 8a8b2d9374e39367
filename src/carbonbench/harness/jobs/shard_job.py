"""The job that runs one config on one shard of episodes."""

from contextlib import closing

from carbonbench.core import events
from carbonbench.core.store import Store
from carbonbench.harness.jobs.data_jobs import read_episodes
from carbonbench.harness.jobs.entries import frozen, once
from carbonbench.harness.jobs.metered_job import MeteredJob
from carbonbench.harness.jobs.supervisor import Supervisor
from carbonbench.harness.records import ShardJob, ShardLog
from carbonbench.metering.raw import ShardRaw
from carbonbench.study.data_specs import Span
from carbonbench.study.specs import Cell, retry_address
from carbonbench.study.summary import EntrySummary


def store_shard(store: Store, key: str, span: Span) -> None:
    cell = frozen(store, Cell, key)
    address = cell.address(span)

    def make() -> tuple[object, EntrySummary]:
        earlier = ShardLog.recall(store, retry_address(address)) or ShardLog(jobs=[], records=[])
        log = _run_shard(store, cell, span, earlier)
        return log.model_dump(), log.summary(cell)

    summary = once(store, address, make)
    store.remove(retry_address(address))
    events.emit("shard", shard=address, failures=summary.failures)


def _run_shard(store: Store, cell: Cell, span: Span, earlier: ShardLog) -> ShardLog:
    warm_up, episodes = read_episodes(store, cell.draws, span)
    # No state is stored, so a block with a failure runs again from its start.
    block = cell.draws.continual.block if cell.draws.continual else 1
    failed = {record.episode // block for record in earlier.records if record.status != "ok"}
    records = {r.episode: r for r in earlier.records if r.episode // block not in failed}
    with (
        MeteredJob(cell.setup.hardware) as metered,
        closing(Supervisor(cell, metered, warm_up)) as runs,
    ):
        for done, episode in enumerate(episodes, 1):
            if episode.index not in records:
                records[episode.index] = runs.run(episode, job=len(earlier.jobs))
            events.emit("episode", shard=cell.address(span), done=done)
        metered.recording.keep_quiet()
    readings = metered.recording.snapshot()
    raw = ShardRaw(start_ups=runs.start_ups, meters=runs.meters, readings=readings)
    job = ShardJob(**metered.record(runs.facts).model_dump(), raw=raw)
    return ShardLog(jobs=[*earlier.jobs, job], records=[records[i] for i in span.episodes])
