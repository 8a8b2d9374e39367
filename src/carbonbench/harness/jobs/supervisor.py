"""Runs episodes in a worker, so that a fault costs one episode. It imports no torch."""

import time
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from carbonbench.core.episode import WARM_UP, Episode
from carbonbench.core.hashing import digest
from carbonbench.core.plugins import is_built_in
from carbonbench.core.source_hash import loaded_shared_code
from carbonbench.core.store import Store
from carbonbench.harness.jobs.data_jobs import packer
from carbonbench.harness.jobs.metered_job import MeteredJob
from carbonbench.harness.jobs.worker_process import WorkerProcess, required, worker_environment
from carbonbench.harness.records import EpisodeRecord, TrainLog
from carbonbench.harness.worker import delivery
from carbonbench.harness.worker.messages import (
    Answered,
    Describe,
    Failure,
    LoadModel,
    NeedsModel,
    RunBatch,
    RunEpisode,
    Start,
    WorkerFacts,
)
from carbonbench.metering.costs import LATENCIES, PHASES, PROXY_PARTS, TAIL_REQUESTS, latencies
from carbonbench.metering.ledger import COUNTERS, Ledger, cpu_time
from carbonbench.metering.memory import PEAKS
from carbonbench.metering.raw import BackboneCall, Meter, ShardRaw, Stage, StartUp
from carbonbench.study.specs import Cell, Setup, Training

Hashed = tuple[Episode, str]
_MOST_IN_BATCH, _BATCH_S = 32, 0.2
_UNNOTED = Ledger().notes()


def method_seed(study_seed: int, episode: int, replicate: int = 0) -> int:
    return int(digest(["method", study_seed, episode, replicate]), 16) % 2**31


@dataclass
class WarmWorker:
    """One that has started up. Each config that it serves is billed that start-up."""

    process: WorkerProcess
    start_up: StartUp
    start: Start  # the last that it was sent
    # What it says of itself under each setup that it has been warmed up for.
    facts: dict[str, WorkerFacts] = field(default_factory=dict)
    # The meters of the configs that it has run on the present episodes.
    lenders: list[list[Meter]] = field(default_factory=list)


class Supervisor:
    """Of one config on one span.

    `inherited` is the worker of the config before it. `lends` says that another follows on the same
    episodes, and `shares` that any does in this job.
    """

    facts: WorkerFacts  # what its last worker says of itself

    def __init__(
        self,
        cell: Cell,
        job: MeteredJob,
        warm_up: Episode,
        inherited: WarmWorker | None = None,
        lends: bool = False,
        shares: bool = False,
    ) -> None:
        self._cell, self._setup, self._keep_quiet = cell, cell.setup, job.recording.keep_quiet
        self._metered, self._inherited, self._shares = job.metered, inherited, shares
        self._name = digest([cell.setup.keyed, cell.family, [job.key for job in cell.offline]])
        self._lenders = list(inherited.lenders) if inherited else []
        tables = [_table_file(own.table_for(job.metered)) for own in cell.leaves]
        self._start = Start(delivery.pack_cell(cell), job.metered, tables, lends=lends)
        self._pack = packer(Store(), cell)
        self._warm_up = _as_needed(warm_up, cell, job.metered)
        self._worker: WarmWorker | None = None
        self._process: WorkerProcess | None = inherited.process if inherited else None
        # On the continual track: what the block's last successful episode carried, in base64.
        self._state: str | None = None
        self._environment = worker_environment(cell.setup.hardware, job.gpu)
        self._gateway = None
        if cell.setup.is_hosted:
            from carbonbench.harness.jobs.gateway import Gateway

            self._gateway = Gateway(cell)
            self._environment |= self._gateway.without_key
        # A failed batch runs again, which would hide a user's fault that comes only now and then.
        self._batches, self._batch_size = not job.metered and runs_only_our_code(cell.setup), 1
        self._raw = ShardRaw(start_ups=[], meters=[], readings=[])
        self._noted: dict[str, dict[str, float]] = {}
        self._began: tuple[float, float] | None = None  # its first episode, by both clocks

    def run(self, episodes: Sequence[Hashed], job: int) -> list[EpisodeRecord]:
        """The first of them, or the first few where episodes are quick."""
        began = time.monotonic()
        batch = episodes[: self._batch_size]
        records = self._run_batch(batch, job) if len(batch) > 1 else []
        records = records or [self._run_one(*episodes[0], job)]
        if self._batches:
            each = (time.monotonic() - began) / len(records)
            self._batch_size = min(
                int(min(_BATCH_S, self._setup.timeout_s / 4) / each), _MOST_IN_BATCH
            )
        return records

    def _run_batch(self, episodes: Sequence[Hashed], job: int) -> list[EpisodeRecord]:
        """After any fault episodes go one by one, so that it costs only the one that caused it."""
        calls = [self._call(episode) for episode, _ in episodes]
        limits = self._setup.timeout_s, self._setup.memory_mb
        reply = self._ready_worker().process.call(RunBatch(calls), *limits)
        if isinstance(reply, Failure):
            self._batches, self._batch_size = False, 1
            return []
        for (episode, _), notes in zip(episodes, reply.notes, strict=False):
            self._note(notes, episode)
        answered = zip(calls, episodes, reply.answers, strict=False)
        return [_record(call, own, Answered(**answer), job) for call, (_, own), answer in answered]

    def _run_one(self, episode: Episode, episode_hash: str, job: int) -> EpisodeRecord:
        worker = self._ready_worker()
        self._began = self._began or (time.monotonic(), self._cpu_seconds())
        if not episode.position:
            self._state = None
        call = self._call(episode)
        reply = self._send(worker.process, call, self._setup.timeout_s)
        if not worker.process.alive and len(worker.facts) > 1:
            # It may not be this config's fault, and the calls that it replayed died unbilled.
            return self._run_one(episode, episode_hash, job)
        if episode.position is not None and isinstance(reply, Answered):
            self._state = reply.state
        if self._metered:
            reply = self._meter(worker, episode, reply)
        else:
            self._note(worker.process.ledger.notes(), episode)
        return _record(call, episode_hash, reply, job)

    def finish(self) -> tuple[ShardRaw, WarmWorker | None]:
        """Its raw costs but for the readings, and its worker if that is fit for another config."""
        raw, worker = self._raw, self._worker
        assert worker and self._began, "it has run an episode"
        if self._metered:
            self._keep_quiet()
            if any(meter.calls for meter in raw.meters):
                raw.scope = _scope(self._cell)
            if any(call.replayed for meter in raw.meters for call in meter.calls):
                raw.lenders = self._lenders
            own = [meter for meter in raw.meters if meter.worker == len(raw.start_ups) - 1]
            if any(not call.replayed for meter in own for call in meter.calls):
                worker.lenders.append(own)
        else:
            began, cpu = self._began
            spent = max(self._cpu_seconds() - cpu, 0.0)
            raw.unmetered = Stage(window=(began, time.monotonic()), cpu_seconds=spent)
            raw.noted, raw.start_ups = self._noted, raw.start_ups[:1]  # the stage holds the rest
        return raw, worker if worker.process.alive else None

    def close(self) -> None:
        if self._process:
            self._process.stop()

    def _meter(
        self, worker: WarmWorker, episode: Episode, reply: Answered | Failure
    ) -> Answered | Failure:
        ledger, limit_s = worker.process.ledger, self._setup.timeout_s
        costs = self._costs(ledger, reply)
        if episode.position is not None:
            costs["state_bytes"] = len(b64decode(self._state or ""))
        place = {"episode": episode.index, "worker": len(self._raw.start_ups) - 1}
        meter = Meter.model_validate({**place, "window": ledger.window, "costs": costs})
        self._raw.meters.append(meter)
        if self._gateway:
            meter.requests = self._gateway.requests
        if reply.calls:
            meter.calls = list(map(BackboneCall.model_validate, reply.calls))
            if isinstance(reply, Answered) and reply.served:
                meter.served = reply.served
        if self._shares and meter.window and not worker.start_up.usual:
            cpu = sum(costs[f"cpu_seconds_{phase}"] or 0.0 for phase in PHASES)
            worker.start_up.usual = Stage(window=meter.window, cpu_seconds=cpu)
        replayed = sum(call.seconds for call in meter.calls if call.replayed)
        if replayed and replayed + sum(costs[f"seconds_{p}"] or 0.0 for p in PHASES) > limit_s:
            return Failure("timeout", f"It ran for more than {limit_s:g} s.")
        return reply

    def _note(self, notes: dict[str, float | None], episode: Episode) -> None:
        """Gates decide by the notes of every episode. Those at their defaults are left out."""
        self._noted[str(episode.index)] = {
            name: note
            for name, note in notes.items()
            if note is not None and note != _UNNOTED[name]
        }

    def _costs(self, ledger: Ledger, reply: Answered | Failure) -> dict[str, float | None]:
        costs = ledger.read() | ledger.notes()
        # A failure before the first call of a backbone is no sign of bypassing it.
        stopped_early = isinstance(reply, Failure) and self._setup.backbones
        if not (ledger.backbone_was_called or self.facts.model_free or stopped_early):
            costs.update({f"{cost}_{phase}": None for cost in COUNTERS for phase in PHASES})
            costs.update({name: None for name in ("flops_client", "flops_server") if name in costs})
            if not any(costs[column] for column in PROXY_PARTS.values()):
                costs |= dict.fromkeys(PROXY_PARTS.values())
        served = reply.served if isinstance(reply, Answered) else None
        costs.update(reply.memory or dict.fromkeys(PEAKS))
        return costs | (latencies(served) if served else dict.fromkeys(LATENCIES))

    def _cpu_seconds(self) -> float:
        """Of the job so far. A worker that has ended counts as this process's child."""
        process = self._process
        return cpu_time() + (process.cpu_seconds() if process and process.alive else 0.0)

    def _call(self, episode: Episode) -> RunEpisode:
        packed = self._pack(episode)
        if episode.position:
            packed["layout"] = {**packed["layout"], "state": self._state}
        seed = method_seed(self._cell.draws.seed, episode.index, self._cell.replicate)
        return RunEpisode(packed, seed, WARM_UP if episode is self._warm_up else episode.index)

    def _send(self, process: WorkerProcess, call: RunEpisode, limit_s: float) -> Answered | Failure:
        if self._gateway:
            self._gateway.begin(call.index)
        limits = limit_s, self._setup.memory_mb
        answer = self._gateway.answer if self._gateway else None
        while isinstance(reply := process.call(call, *limits, answer), NeedsModel):
            required(process, self._setup, LoadModel())
            self.facts = self._describe(process)
            if self._worker:
                self._worker.facts[self._name] = self.facts
        return reply

    def _ready_worker(self) -> WarmWorker:
        if self._worker and self._worker.process.alive:
            return self._worker
        if self._worker:
            self._keep_quiet()
        worker = self._inherited if self._worker is None and self._takes_over() else None
        self._worker = worker = worker or self._new_worker()
        self._raw.start_ups.append(worker.start_up)
        if self._name not in worker.facts:
            worker.facts[self._name] = self._describe(worker.process)
        self.facts = worker.facts[self._name]
        self._keep_quiet()
        return worker

    def _takes_over(self) -> bool:
        """Whether there is an inherited worker, and it is ready for this config."""
        if (worker := self._inherited) is None:
            return False
        # A config that goes on alone with its next span is set up already.
        start = replace(self._start, borrows=bool(worker.lenders))
        if start != worker.start or start.lends:
            worker.start = start
            required(worker.process, self._setup, start)
        if self._name not in worker.facts:
            self._warm(worker.process)
        return worker.process.alive

    def _new_worker(self) -> WarmWorker:
        began = time.monotonic()
        process = self._start_process()
        loading = Stage(window=(began, time.monotonic()), cpu_seconds=process.cpu_seconds())
        lost_cpu = 0.0
        self._warm(process)
        if not process.alive:
            self._warm_up = None  # It would kill the next worker too.
            lost_cpu, process = process.cpu_seconds(), self._start_process()
        warming_cpu = max(lost_cpu + process.cpu_seconds() - loading.cpu_seconds, 0.0)
        warming = Stage(window=(loading.window[1], time.monotonic()), cpu_seconds=warming_cpu)
        return WarmWorker(process, StartUp(loading=loading, warm_up=warming), self._start)

    def _start_process(self) -> WorkerProcess:
        self._process = WorkerProcess(self._environment)
        required(self._process, self._setup, self._start)
        return self._process

    def _warm(self, process: WorkerProcess) -> None:
        if episode := self._warm_up:
            # The first call may import and compile, so it gets longer than a tight limit allows.
            has_model = any(spec.has_model for spec in self._setup.models)
            limit_s = max(self._setup.timeout_s, 60 if has_model else 5)
            self._send(process, self._call(episode), limit_s)

    def _describe(self, process: WorkerProcess) -> WorkerFacts:
        facts = required(process, self._setup, Describe())
        facts.shared_code |= loaded_shared_code(
            "harness/jobs/supervisor", "harness/jobs/worker_process"
        )
        return facts


def _as_needed(warm_up: Episode, cell: Cell, metered: bool) -> Episode | None:
    """A hold-out is as dear as a whole fit, and only a meter needs a warm worker."""
    if not (cell.draws.sampling.natural and runs_only_our_code(cell.setup)):
        return warm_up
    if not metered:
        return None
    if cell.setup.looks_up_support and not cell.draws.federated:  # to embed few rows again
        return replace(warm_up, queries=warm_up.queries[:TAIL_REQUESTS])
    return warm_up


def runs_only_our_code(setup: Setup) -> bool:
    """A built-in method's score or template, and a memory's selector, may be a user's."""
    is_ours = is_built_in(setup.method) and not setup.memory and not setup.keyed.get("templates")
    return is_ours and all(map(runs_only_our_code, setup.members))


def _record(
    call: RunEpisode, episode_hash: str, reply: Answered | Failure, job: int
) -> EpisodeRecord:
    record = partial(
        EpisodeRecord, episode=call.index, episode_hash=episode_hash, seed=call.seed, job=job
    )
    if isinstance(reply, Failure):
        return record(status=reply.status, error=reply.error)
    found = record(status="ok", labels=reply.labels, scores=reply.scores, artefacts=reply.artefacts)
    return found.model_copy(update={"ranked": reply.ranked}) if reply.ranked else found


def _scope(cell: Cell) -> str:
    """Each repeat has its own, since repeats are there to show the noise."""
    setup, repeat = cell.setup, [cell.replicate, cell.rerun]
    model = setup.backbone and [setup.backbone.identity, setup.backbone.capabilities.get("embed")]
    return digest([model, setup.hardware.model_dump(exclude_defaults=True), cell.draws.key, repeat])


def _table_file(table: Training | None) -> str | None:
    """None where the worker is to compute all that it needs."""
    log = table and TrainLog.recall(Store(), table.address)
    if not (table and log and log.file and log.finished):
        return None
    return str(table.files(Store()).root / log.file)
