"""The job that runs configs on spans of episodes, and stores a shard for each config and span."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from carbonbench.core import events
from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import digest
from carbonbench.core.locks import holding
from carbonbench.core.store import Store
from carbonbench.harness.jobs.data_jobs import read_episodes
from carbonbench.harness.jobs.entries import frozen
from carbonbench.harness.jobs.metered_job import MeteredJob
from carbonbench.harness.jobs.supervisor import Hashed, Supervisor, WarmWorker, runs_only_our_code
from carbonbench.harness.records import EpisodeRecord, ShardJob, ShardLog
from carbonbench.harness.worker.messages import WorkerFacts
from carbonbench.metering.raw import ShardRaw
from carbonbench.study.data_specs import Span
from carbonbench.study.specs import Cell, retry_address
from carbonbench.study.summary import EntrySummary

_REPORT_EVERY_S = 0.2


class _Step(NamedTuple):
    cells: list[Cell]  # on the same draws
    span: Span


class _Ran(NamedTuple):
    cell: Cell
    earlier: list[ShardJob]
    records: list[EpisodeRecord]
    raw: ShardRaw
    facts: WorkerFacts


def store_shards(store: Store, steps: Sequence[tuple[list[str], Span]]) -> None:
    """Each step names cells with the same draws. All have one hardware, and all or none is metered.

    A config that cannot run costs no other its shard: its error is raised at the end.
    """
    cells = {key: frozen(store, Cell, key) for keys, _ in steps for key in keys}
    groups: dict[Hashable, dict[int, _Step]] = defaultdict(dict)
    for number, (keys, span) in enumerate(steps):
        for cell in map(cells.__getitem__, dict.fromkeys(keys)):
            if not _is_whole(store, cell.address(span)):
                group = groups[_company(cell, span)]
                group.setdefault(number, _Step([], span)).cells.append(cell)
    if not groups:
        return
    errors: dict[str, UserError] = {}
    with MeteredJob(next(iter(cells.values())).setup.hardware, steps[0][1].metered) as job:
        for group in groups.values():
            _Group(store, job, errors).run(list(group.values()))
    for error in errors.values():
        raise error


def _company(cell: Cell, span: Span) -> Hashable:
    """Shards for which this is equal share a worker.

    A user's code may keep or change anything in its process, so it always has its own.
    """
    setup, backbone = cell.setup, cell.setup.backbone
    if not (setup.frozen and runs_only_our_code(setup)):
        return cell.key if setup.frozen else cell.address(span)
    # A method's own imports count in start-up and memory. Beside torch's they are next to nothing.
    method = setup.method if span.metered and not (backbone and backbone.uses_torch) else None
    rotated = cell.draws.key if cell.draws.shift.rotate else None
    models = [own.backbone and own.backbone.identity for own in setup.leaves]
    members = [own.method for own in setup.members]
    return digest([models, method, members, rotated, cell.replicate, cell.rerun])


def _is_whole(store: Store, address: str) -> bool:
    if entry := store.inspect(address):
        _report(store, address, EntrySummary.model_validate(entry.summary))
    return bool(entry)


def _report(store: Store, address: str, summary: EntrySummary) -> None:
    store.remove(retry_address(address))
    events.emit("shard", shard=address, failures=summary.failures)


class _Group:
    """Configs that take turns in one worker, each with all the episodes of a step."""

    def __init__(self, store: Store, job: MeteredJob, errors: dict[str, UserError]) -> None:
        self._store, self._job, self._errors = store, job, errors
        self._worker: WarmWorker | None = None

    def run(self, steps: list[_Step]) -> None:
        self._shares = sum(len(step.cells) for step in steps) > 1
        try:
            for cells, span in steps:
                with ExitStack() as locks:
                    # A job of a killed or requeued run may still be at work on the same shards.
                    for address in sorted(cell.address(span) for cell in cells):
                        lock = self._store.lock_path(digest(address))
                        locks.enter_context(holding(lock, "an earlier job on the same work"))
                    cells = [cell for cell in cells if cell.key not in self._errors]
                    if cells := [c for c in cells if not _is_whole(self._store, c.address(span))]:
                        self._run_step(cells, span)
        finally:
            if self._worker:
                self._worker.process.stop()

    def _run_step(self, cells: list[Cell], span: Span) -> None:
        warm_up, drawn = read_episodes(self._store, cells[0].draws, span)
        episodes = [(episode, episode.content_hash()) for episode in drawn]
        began, waiting = time.monotonic(), list[_Ran]()
        if self._worker:
            self._worker.lenders.clear()
        with self._job.watched(has_worker=bool(self._worker)):
            for cell in cells:
                try:
                    ran = self._run_shard(cell, span, warm_up, episodes, cell is not cells[-1])
                except UserError as error:
                    self._errors[cell.key] = error
                    continue
                if span.metered:
                    waiting.append(ran)  # for the flags, which cover the calls that it lent
                else:
                    self._write(ran, span, began)
        for ran in waiting:
            self._write(ran, span, began)

    def _run_shard(
        self,
        cell: Cell,
        span: Span,
        warm_up: Episode,
        episodes: list[Hashed],
        lends: bool,
    ) -> _Ran:
        address = cell.address(span)
        earlier = ShardLog.recall(self._store, retry_address(address))
        jobs, kept = (earlier.jobs, earlier.records) if earlier else ([], [])
        # No state is stored, so a block with a failure runs again from its start.
        block = cell.draws.continual.block if cell.draws.continual else 1
        failed = {record.episode // block for record in kept if record.status != "ok"}
        records = {r.episode: r for r in kept if r.episode // block not in failed}
        runs = Supervisor(cell, self._job, warm_up, self._worker, lends, self._shares)
        self._worker, reported = None, 0.0
        try:
            waiting = [own for own in episodes if own[0].index not in records]
            while waiting:
                made = runs.run(waiting, job=len(jobs))
                records |= {record.episode: record for record in made}
                del waiting[: len(made)]
                if span.metered or time.monotonic() - reported > _REPORT_EVERY_S:
                    events.emit("episode", shard=address, done=len(records))
                    reported = time.monotonic()
            raw, self._worker = runs.finish()
        finally:
            if self._worker is None:
                runs.close()
        return _Ran(cell, jobs, [records[index] for index in span.episodes], raw, runs.facts)

    def _write(self, ran: _Ran, span: Span, began: float) -> None:
        # The readings since its worker's start-up were of earlier steps.
        first = ran.raw.start_ups[0]
        ran.raw.readings = self._job.recording.snapshot(
            without=((first.usual or first.warm_up).window[1], began)
        )
        job = ShardJob(**self._job.record(ran.facts).model_dump(), raw=ran.raw)
        log = ShardLog(jobs=[*ran.earlier, job], records=ran.records)
        address, summary = ran.cell.address(span), log.summary(ran.cell)
        self._store.write(address, log.model_dump(), summary.model_dump())
        _report(self._store, address, summary)
