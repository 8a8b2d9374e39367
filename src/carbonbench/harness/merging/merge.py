"""A study's shards, joined under its labels into a results folder."""

import json
from pathlib import Path
from statistics import median

from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.store import Store
from carbonbench.core.types import Predictions
from carbonbench.data.split_settings import DEV_MEMORY
from carbonbench.harness.jobs.data_jobs import read_episodes
from carbonbench.harness.merging.disclosure import build_manifest
from carbonbench.harness.merging.incidents import Incidents, never_answered
from carbonbench.harness.records import EpisodeRecord, ShardJob, ShardLog, TrainLog
from carbonbench.metering.accounts import Columns
from carbonbench.metering.profile import Profile
from carbonbench.metering.raw import CalibrationRecord
from carbonbench.metering.sensors.model import PowerModel, power_model
from carbonbench.policy.settings import is_score_entry
from carbonbench.results import log_rows
from carbonbench.results.accounting import StudyAccount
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
from carbonbench.study.specs import Training


def merge(plan: Plan, store: Store) -> list[Path]:
    inventory = Inventory.take(plan, store)
    incidents = Incidents(median(inventory.summaries[shard].probe_s for shard in plan.shards))
    with ResultsWriter(plan.folder) as writer:
        merger = _Merger(plan, store, incidents, writer)
        for training in plan.trainings.values():
            merger.add_training(training)
        for run in plan.runs:
            merger.add_run(run)
    manifest = build_manifest(plan, merger.jobs, merger.account, incidents)
    manifest.trainings = merger.trainings
    manifest.warnings[:0] = [*plan.warnings, *inventory.warnings()]
    # The gates' scores are added again when the config is read.
    scores = {"methods": set(filter(is_score_entry, plan.study.methods))}
    config = plan.study.model_dump(mode="json", by_alias=True, exclude=scores)
    return writer.finish(manifest, config, plan.plugins, MediaFiles.of(store))


class _Merger:
    def __init__(
        self, plan: Plan, store: Store, incidents: Incidents, writer: ResultsWriter
    ) -> None:
        self._plan, self._store, self._incidents, self._writer = plan, store, incidents, writer
        self.jobs: list[LoggedJob] = []
        self.trainings: dict[str, TrainingInfo] = {}
        study, spec = plan.study, plan.calibration
        stored = CalibrationRecord(**store.read(spec.address))
        calibration = LoggedCalibration(**dict(stored), power=self._power(stored, spec.hardware))
        writer.add_calibration(calibration)
        incidents.add_calibration(calibration, study.hardware.idle_watts)
        idle = study.hardware.idle_watts
        self.account = StudyAccount(calibration, study.carbon.factor, idle, study.prices)

    def add_training(self, training: Training) -> None:
        plan, log = self._plan, TrainLog.read(self._store, training.address)
        label = plan.trained_for(training)
        jobs = [
            LoggedTrainingJob(**job.model_dump(), power=self._power(job, training.setup.hardware))
            for job in log.jobs
        ]
        record = LoggedTraining(key=training.key, artefact=log.file, error=log.error, jobs=jobs)
        self._writer.add_training(record)
        for job in jobs:
            self._incidents.add_job(f"{label} (training)", job, fell_back=False)
        index = {"memories": plan.memories_in(training), **log.facts} if log.facts else {}
        self.trainings[training.key] = TrainingInfo(
            label=label,
            episodes=training.episodes,
            artefact=log.file,
            error=log.error,
            jobs=len(jobs),
            costs=self.account.add_training(record),
            serves=sorted({(r.task, r.method, r.config) for r in plan.served_by(training)}),
            for_dev=training.memory_split == DEV_MEMORY,
            index=IndexInfo(**index),
        )

    def add_run(self, run: Run) -> None:
        spans = self._plan.spans(run)
        shards = (self._shard(run, span) for span in spans)
        failure = never_answered(shards) if run.cell.setup.is_hosted else None
        for span in spans:
            _, episodes = read_episodes(self._store, run.cell.draws, span)
            shard = self._shard(run, span)
            metered = [self._add_job(run, span, job) for job in shard.jobs]
            for episode, record in zip(episodes, shard.records, strict=True):
                if failure and record.status == "ok":
                    record = record.model_copy(update={"status": "error", "error": failure})
                self._add_episode(run, episode, record, metered[record.job][episode.index])

    def _shard(self, run: Run, span: Span) -> ShardLog:
        return ShardLog.read(self._store, run.cell.address(span))

    def _add_job(self, run: Run, span: Span, stored: ShardJob) -> dict[int, Columns]:
        """Returns the columns that follow from it, for each of its episodes."""
        cell, raw = run.cell, stored.raw
        job = LoggedJob(
            **run.model_dump(include={"task", "split", "method", "config", "repeat"}),
            **stored.model_dump(exclude={"raw"}),
            key=cell.key,
            episodes=str(span),
            code=cell.setup.code,
            start_up=StartUpCost.of(raw),
            training=cell.training.key if cell.training else None,
            index=cell.setup.memory.index.key if cell.setup.memory else None,
            power=self._power(stored, cell.setup.hardware),
        )
        if service := service_of(cell.setup):
            job.hosted = service.priced_as
            self._incidents.add_requests(run.label, raw)
        costs = self.account.add_job(job, raw)
        label = f"{run.label} (episodes {span.start}-{span.stop - 1})"
        job.flags = self._incidents.add_job(label, job, costs.fell_back)
        shared = log_rows.of_job(job, len(self.jobs))
        self.jobs.append(job)
        self._writer.add_job(job, raw)
        return {episode: own | shared for episode, own in costs.episodes.items()}

    def _add_episode(
        self, run: Run, episode: Episode, record: EpisodeRecord, metered: Columns
    ) -> None:
        plan, task = self._plan, self._plan.study.tasks[run.task]
        drawn = log_rows.of_episode(episode, plan.shard_size(run))
        if record.episode_hash != drawn["episode_hash"]:
            raise UserError(
                f"It ran on another episode {episode.index} than is drawn now, because the "
                "sampling code has changed.",
                "Undo that change, or run again with --remeasure.",
                run.label,
            )
        answer = record.predictions
        row = {
            "episode": episode.index,
            **{"seed": record.seed, "status": record.status, "error": record.error},
            **drawn,
            **_declared(plan, run, episode),
            **log_rows.of_answer(task.family, task.utility_name, episode, answer, bool(plan.gates)),
            **metered,
        }
        self._writer.add_episode(run.task, run.split, episode)
        self._writer.add_result(
            row, Predictions(record.labels, answer and answer.scores, record.artefacts)
        )
        self._incidents.add_episode(run.label, record)
        if run.cell.training and answer:
            stored = self.trainings[run.cell.training.key].artefact
            self._incidents.compare_artefacts(run.label, self.jobs[row["job"]].artefact, stored)

    def _power(self, job: JobRecord | CalibrationRecord, profile: Profile) -> PowerModel:
        declared = self._plan.study.hardware
        return power_model(declared, job.cpu, job.gpu, profile.gpu_sensor == "model")


def _declared(plan: Plan, run: Run, episode: Episode) -> Columns:
    """The columns that follow from the study, and from no record."""
    task, planned, setup = plan.study.tasks[run.task], plan.tasks[run.task], run.cell.setup
    severity = planned.severity
    if severity is not None and task.continual:
        # Rounded, since it names a stratum.
        severity = round(severity * task.continual.severity_share(episode.position or 0), 6)
    shots = log_rows.DeclaredShots.model_validate(task)
    return {
        "knobs": json.dumps(run.knobs, sort_keys=True, ensure_ascii=False),
        **{"track": plan.study.track.data, "regime": task.regime, "severity": severity},
        "shots": shots.in_episode(len(episode.classes), len(episode.support)),
        "episode_shape": "variable" if planned.variable else "fixed",
        "head_shape": "variable" if setup.params_vary else "fixed",
        "fast_paths": setup.hardware.fast_paths,
    }
