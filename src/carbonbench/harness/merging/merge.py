"""A study's shards, joined under its labels into a results folder."""

import json
from collections import defaultdict
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import NamedTuple

from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.store import Store
from carbonbench.core.types import Predictions
from carbonbench.data.split_settings import DEV_MEMORY
from carbonbench.harness.jobs.data_jobs import read_span
from carbonbench.harness.merging.disclosure import build_manifest
from carbonbench.harness.merging.incidents import Incidents, never_answered
from carbonbench.harness.merging.row_names import named_rows
from carbonbench.harness.records import EpisodeRecord, ShardJob, ShardLog, TrainLog
from carbonbench.metering.accounts import Columns
from carbonbench.metering.profile import Profile
from carbonbench.metering.raw import CalibrationRecord
from carbonbench.metering.sensors.model import PowerModel, power_model
from carbonbench.results import log_rows
from carbonbench.results.accounting import StudyAccount
from carbonbench.results.log_rows import AnswerKey
from carbonbench.results.manifest import IndexInfo, TrainingInfo
from carbonbench.results.records import (
    JobRecord,
    LoggedCalibration,
    LoggedJob,
    LoggedTraining,
    LoggedTrainingJob,
    StartUpCost,
)
from carbonbench.results.writer import ResultsWriter
from carbonbench.study.data_specs import Span
from carbonbench.study.hosted import service_of
from carbonbench.study.inventory import Inventory
from carbonbench.study.plan import Plan, Run
from carbonbench.study.rerunning import command
from carbonbench.study.specs import Training, derived_address


def merge(plan: Plan, store: Store, inventory: Inventory | None = None) -> list[Path]:
    inventory = inventory or Inventory.take(plan, store)
    metered = {address: piece for address, piece in plan.shards.items() if piece[1].metered}
    incidents = Incidents(median([inventory.summaries[shard].probe_s for shard in metered] or [0]))
    with ResultsWriter(plan.folder) as writer:
        merger = _Merger(plan, store, incidents, writer)
        for training in plan.trainings.values():
            merger.add_training(training)
        for key, spec in plan.derived.items():
            merger.add_derived(key, spec)
        for run, span in metered.values():
            merger.add_calls(run, span)
        for task, runs in groupby(plan.runs, attrgetter("task")):
            episodes = _TaskEpisodes(plan, task, store, writer)
            for run in runs:
                merger.add_run(run, episodes)
        for names in named_rows(plan, store):
            writer.add_row_names(names)
    manifest = build_manifest(plan, merger.jobs, merger.account, incidents)
    manifest.trainings, manifest.embeddings = merger.trainings, merger.tables
    manifest.warnings[:0] = [*plan.warnings, *inventory.warnings()]
    return writer.finish(manifest, plan.config, plan.plugins, MediaFiles.of(store))


class _Scored(NamedTuple):
    columns: Columns  # those that are the same for every config
    key: AnswerKey


class _TaskEpisodes:
    """Each is read and recorded once, and only what scoring needs of it is kept."""

    def __init__(self, plan: Plan, task: str, store: Store, writer: ResultsWriter) -> None:
        self._plan, self._task, self._store, self._writer = plan, task, store, writer
        self._shots = log_rows.DeclaredShots.model_validate(plan.study.tasks[task])
        self._known: dict[str, list[_Scored]] = defaultdict(list)  # by split, the first so many

    def of(self, run: Run, span: Span) -> list[_Scored]:
        known, draws = self._known[run.split], run.cell.draws
        if len(known) < span.stop:
            drawn = read_span(self._store, draws, span)
            new = drawn.episodes[len(known) - span.start :]
            pool = None if self._plan.tasks[self._task].pool.simulation else draws.pool
            self._writer.add_episodes(self._task, run.split, new, drawn.rows, pool)
            for own in new:
                episode = own.episode(drawn.rows)
                columns = log_rows.of_episode(episode, own.hash, self._plan.shard_size(run))
                key = AnswerKey.of(episode, own.labels["queries"])
                known.append(_Scored(columns | self._declared(episode), key))
        return known[span.start : span.stop]

    def _declared(self, episode: Episode) -> Columns:
        task, severity = self._plan.study.tasks[self._task], self._plan.tasks[self._task].severity
        if severity is not None and task.continual:
            # Rounded, since it names a stratum.
            severity = round(severity * task.continual.severity_share(episode.position or 0), 6)
        shots = self._shots.in_episode(len(episode.classes), len(episode.support))
        return {"severity": severity, "shots": shots}


class _Merger:
    def __init__(
        self, plan: Plan, store: Store, incidents: Incidents, writer: ResultsWriter
    ) -> None:
        self._plan, self._store, self._incidents, self._writer = plan, store, incidents, writer
        self.jobs: list[LoggedJob] = []
        self.trainings: dict[str, TrainingInfo] = {}
        self.tables: dict[str, TrainingInfo] = {}
        study, idle, calibration = plan.study, plan.study.hardware.idle_watts, None
        if spec := plan.calibration:
            stored = CalibrationRecord(**store.read(spec.address))
            calibration = LoggedCalibration(
                **dict(stored), power=self._power(stored, spec.hardware)
            )
            writer.add_calibration(calibration)
            incidents.add_calibration(calibration, idle)
        self.account = StudyAccount(calibration, study.carbon.factor, idle, study.prices)

    def add_training(self, training: Training) -> None:
        plan, log = self._plan, TrainLog.read(self._store, training.address)
        label = plan.trained_for(training)
        jobs = [
            LoggedTrainingJob(**job.model_dump(), power=self._power(job, training.setup.hardware))
            for job in log.jobs
        ]
        record = LoggedTraining(
            key=training.key, embeds=training.embeds, artefact=log.file, error=log.error, jobs=jobs
        )
        self._writer.add_training(record)
        for job in () if training.embeds else jobs:
            self._incidents.add_job(f"{label} (training)", job, fell_back=False)
        index = {"memories": plan.memories_in(training), **log.facts} if log.facts else {}
        account = self.account.add_table if training.embeds else self.account.add_training
        (self.tables if training.embeds else self.trainings)[training.key] = TrainingInfo(
            label=label,
            episodes=training.episodes,
            artefact=log.file,
            error=log.error,
            jobs=len(jobs),
            costs=account(record),
            serves=sorted({(r.task, r.method, r.config) for r in plan.served_by(training)}),
            for_dev=training.memory_split == DEV_MEMORY,
            index=IndexInfo(**index),
        )

    def add_derived(self, key: str, spec: BackboneSpec) -> None:
        (job,) = TrainLog.read(self._store, derived_address(key)).jobs
        power = power_model(self._plan.study.hardware, job.cpu, None, False)
        logged = LoggedTrainingJob(**job.model_dump(), power=power)
        record = LoggedTraining(key=key, artefact=None, error=None, jobs=[logged])
        self._writer.add_training(record)
        served = (run for run in self._plan.runs if key in run.cell.setup.derived)
        self.trainings[key] = TrainingInfo(
            label=spec.label,
            episodes=0,
            artefact=None,
            error=None,
            jobs=1,
            costs=self.account.add_training(record),
            serves=sorted({(run.task, run.method, run.config) for run in served}),
        )

    def add_calls(self, run: Run, span: Span) -> None:
        if run.cell.setup.frozen:
            for job in self._shard(run, span).jobs:
                self.account.add_calls(self._logged(run, span, job), job.raw)

    def add_run(self, run: Run, episodes: _TaskEpisodes) -> None:
        spans, declared = self._plan.spans(run), _declared(self._plan, run)
        shards = (self._shard(run, span) for span in spans)
        failure = never_answered(shards) if run.cell.setup.is_hosted else None
        for span in spans:
            shard = self._shard(run, span)
            jobs = [self._add_job(run, span, job) for job in shard.jobs]
            for episode, record in zip(episodes.of(run, span), shard.records, strict=True):
                if failure and record.status == "ok":
                    record = record.model_copy(update={"status": "error", "error": failure})
                shared, costs = jobs[record.job]
                columns = declared | shared | costs.get(record.episode, {})
                self._add_episode(run, episode, record, columns)

    def _shard(self, run: Run, span: Span) -> ShardLog:
        return ShardLog.read(self._store, run.cell.address(span))

    def _logged(self, run: Run, span: Span, stored: ShardJob) -> LoggedJob:
        cell = run.cell
        job = LoggedJob(
            **run.model_dump(include={"task", "split", "method", "config", "repeat"}),
            **stored.model_dump(exclude={"raw"}),
            key=cell.key,
            episodes=str(span),
            code=cell.setup.code,
            start_up=StartUpCost.of(stored.raw),
            training=cell.training.key if cell.training else None,
            index=cell.setup.memory.index.key if cell.setup.memory else None,
            derived=list(cell.setup.derived),
            power=self._power(stored, cell.setup.hardware),
            of_members=[job.key for own in cell.members for job in own.offline],
            looks_up_support=bool(cell.tables_for(metered=True)),
        )
        if service := service_of(cell.setup):
            job.hosted, job.also_local = service.priced_as, bool(cell.members)
        return job

    def _add_job(
        self, run: Run, span: Span, stored: ShardJob
    ) -> tuple[Columns, dict[int, Columns]]:
        """Returns the columns that all its episodes share, and each one's own."""
        job, raw = self._logged(run, span, stored), stored.raw
        if job.hosted:
            self._incidents.add_requests(run.label, raw)
        costs = self.account.add_job(job, raw)
        if job.metered:
            label = f"{run.label} (episodes {span.start}-{span.stop - 1})"
            job.flags = self._incidents.add_job(label, job, costs.fell_back)
        shared = log_rows.of_job(job, len(self.jobs))
        self.jobs.append(job)
        self._writer.add_job(job, raw)
        return shared, costs.episodes

    def _add_episode(self, run: Run, episode: _Scored, record: EpisodeRecord, row: Columns) -> None:
        if record.episode_hash != episode.columns["episode_hash"]:
            raise UserError(
                f"It ran on another episode {record.episode} than is drawn now, because the "
                "sampling code has changed.",
                "Undo that change, or run again with --remeasure.",
                run.label,
            )
        task, answer = self._plan.study.tasks[run.task], record.predictions
        halves = bool(self._plan.gates)
        row |= {
            **{"episode": record.episode, "seed": record.seed},
            **{"status": record.status, "error": record.error},
            **episode.columns,
            **log_rows.of_answer(task.family, task.utility_name, episode.key, answer, halves),
        }
        given = Predictions(
            record.labels, answer and answer.scores, record.artefacts, record.ranked
        )
        self._writer.add_result(row, given)
        self._incidents.add_episode(run.label, record, partial(command, self._plan, run))
        if run.cell.training and answer:
            stored = self.trainings[run.cell.training.key].artefact
            self._incidents.compare_artefacts(run.label, self.jobs[row["job"]].artefact, stored)

    def _power(self, job: JobRecord | CalibrationRecord, profile: Profile) -> PowerModel:
        declared = self._plan.study.hardware
        return power_model(declared, job.cpu, job.gpu, profile.gpu_sensor == "model")


def _declared(plan: Plan, run: Run) -> Columns:
    """The columns that follow from the study, and from no record."""
    task, planned, setup = plan.study.tasks[run.task], plan.tasks[run.task], run.cell.setup
    return {
        "knobs": json.dumps(run.knobs, sort_keys=True, ensure_ascii=False),
        **{"track": plan.study.track.data, "regime": task.regime},
        "episode_shape": "variable" if planned.variable else "fixed",
        "head_shape": "variable" if setup.params_vary else "fixed",
        "fast_paths": setup.hardware.fast_paths,
    }
