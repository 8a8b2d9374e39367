"""A study's shards, joined under its labels into a results folder."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError
from carbonbench.core.files import write_text
from carbonbench.core.hashing import file_sha256
from carbonbench.core.store import Store
from carbonbench.data.split_settings import DEV_MEMORY
from carbonbench.harness.jobs.data_jobs import read_episodes
from carbonbench.harness.jobs.shard_log import ShardLog, start_up
from carbonbench.harness.jobs.train_log import TrainLog
from carbonbench.harness.merging.disclosure import build_manifest
from carbonbench.harness.merging.hosted_incidents import no_result
from carbonbench.harness.merging.incidents import Incidents
from carbonbench.metering.books import Books
from carbonbench.metering.carbon import carbon_factor
from carbonbench.metering.machine import Cpu, Gpu
from carbonbench.metering.profile import Profile
from carbonbench.metering.sensors.model import power_model
from carbonbench.results import example_records, log_rows, records
from carbonbench.results.manifest import TrainingInfo
from carbonbench.study.data_specs import Span
from carbonbench.study.hosted import service_of
from carbonbench.study.inventory import Inventory
from carbonbench.study.plan import Plan, Run
from carbonbench.study.specs import Training

LOG = "episodes.parquet"


def merge(plan: Plan, store: Store) -> list[Path]:
    folder, inventory = plan.folder, Inventory.take(plan, store)
    usual_probe_s = median(inventory.summaries[shard]["probe_s"] for shard in plan.shards)
    with ExitStack() as files:
        merger = _Merger(plan, store, Incidents(usual_probe_s), files)
        with records.writing_lines(folder / records.TRAININGS) as write:
            for training in plan.trainings.values():
                write(merger.add_training(training))
        for run in plan.runs:
            merger.add_run(run)
    write_text(folder / records.JOBS, "".join(json.dumps(job) + "\n" for job in merger.jobs))
    write_text(folder / records.CALIBRATION, json.dumps(merger.calibration) + "\n")
    names = [Path(LOG), example_records.EXAMPLES, records.PREDICTIONS, records.TRAININGS]
    written = [folder / n for n in (*names, records.JOBS, records.RAW, records.CALIBRATION)]
    written += records.write_sources(plan) + example_records.write_media(plan, store)
    manifest = build_manifest(plan, merger.jobs, merger.calibration, merger.books, merger.incidents)
    manifest.trainings = merger.trainings
    manifest.warnings[:0] = [*plan.warnings, *inventory.warnings()]
    manifest.files = {path.relative_to(folder).as_posix(): file_sha256(path) for path in written}
    manifest.write(folder)
    return [*written, folder / "manifest.json"]


class _Merger:
    def __init__(self, plan: Plan, store: Store, incidents: Incidents, files: ExitStack) -> None:
        self._plan, self._store, self.incidents = plan, store, incidents
        self._log, self._examples, self._predictions = (
            files.enter_context(records.writing_rows(plan.folder / name, schema))
            for name, schema in (
                (LOG, log_rows.SCHEMA),
                (example_records.EXAMPLES, example_records.EXAMPLES_SCHEMA),
                (records.PREDICTIONS, records.PREDICTIONS_SCHEMA),
            )
        )
        self._raw = files.enter_context(records.writing_lines(plan.folder / records.RAW))
        self._recorded: set[tuple[str, str, int]] = set()
        self.jobs: list[dict[str, Any]] = []
        self.trainings: dict[str, TrainingInfo] = {}
        study, spec = plan.study, plan.calibration
        self.calibration = self._with_power(store.read(spec.address), spec.hardware)
        incidents.add_calibration(self.calibration, study.hardware.idle_watts)
        declared = study.carbon
        carbon = carbon_factor(declared.intensity_g_per_kwh, declared.country, declared.pue)
        self.books = Books(self.calibration, carbon, study.hardware.idle_watts, study.prices)

    def add_training(self, training: Training) -> dict[str, Any]:
        """Returns its record."""
        log, label = (
            TrainLog(**self._store.read(training.address)),
            self._plan.trained_for(training),
        )
        jobs = [self._with_power(job, training.setup.hardware) for job in log.jobs]
        record = {"key": training.key, "artefact": log.file, "error": log.error, "jobs": jobs}
        for job in jobs:
            self.incidents.add_job(f"{label} (training)", job, fell_back=False)
        self.trainings[training.key] = TrainingInfo(
            label=label,
            episodes=training.episodes,
            artefact=log.file,
            error=log.error,
            jobs=len(jobs),
            costs=self.books.add_training(record),
            serves=sorted({(r.task, r.method, r.config) for r in self._plan.served_by(training)}),
            for_dev=training.memory_split == DEV_MEMORY,
            index=log.facts and {"memories": self._plan.memories_in(training), **log.facts},
        )
        return record

    def add_run(self, run: Run) -> None:
        spans = self._plan.spans(run)
        shards = (self._shard(run, span) for span in spans)
        failure = no_result(shards) if run.cell.setup.is_hosted else {}
        for span in spans:
            self._add(run, span, failure)

    def _shard(self, run: Run, span: Span) -> ShardLog:
        return ShardLog(**self._store.read(run.cell.address(span)))

    def _add(self, run: Run, span: Span, failure: dict[str, str]) -> None:
        _, episodes = read_episodes(self._store, run.cell.draws, span)
        shard = self._shard(run, span)
        first_job = len(self.jobs)
        costs = [self._add_job(run, span, job) for job in shard.jobs]
        for episode, record in zip(episodes, shard.records, strict=True):
            _check_pairing(run, episode, record)
            if record["status"] == "ok":
                record |= failure
            if (run.task, run.split, episode.index) not in self._recorded:
                self._recorded.add((run.task, run.split, episode.index))
                self._examples.add(example_records.example_row(run, episode))
            identity, job = log_rows.identity(run, episode.index), first_job + record["job"]
            outcome = log_rows.outcome(self._plan, run, episode, record, self.jobs[job])
            if run.cell.training and record["status"] == "ok":
                stored = self.trainings[run.cell.training.key].artefact
                self.incidents.compare_artefacts(run.label, self.jobs[job]["artefact"], stored)
            metered = costs[record["job"]][episode.index]
            self._log.add(identity | outcome | metered | {"job": job})
            self._predictions.add(identity | records.prediction_row(record))
            self.incidents.add_episode(run.label, record)

    def _add_job(self, run: Run, span: Span, stored: dict[str, Any]) -> dict[int, dict[str, Any]]:
        """Returns the costs of its episodes."""
        raw = stored.pop("raw")
        job = {
            **{"task": run.task, "split": run.split, "method": run.method, "config": run.config},
            **{"repeat": run.repeat, "key": run.cell.key, "episodes": str(span)},
            **{"code": run.cell.setup.code, "start_up": start_up(raw)},
            "training": run.cell.training and run.cell.training.key,
            "index": run.cell.setup.memory and run.cell.setup.memory.index.key,
            **self._with_power(stored, run.cell.setup.hardware),
        }
        if service := service_of(run.cell.setup):
            job["hosted"] = service.priced_as
            self.incidents.hosted.add(run.label, raw["meters"])
        account = self.books.add(job, raw)
        label = f"{run.label} (episodes {span.start}-{span.stop - 1})"
        job["flags"] = self.incidents.add_job(label, job, bool(account.fallbacks))
        self.jobs.append(job)
        self._raw(raw)
        return account.episodes

    def _with_power(self, job: dict[str, Any], profile: Profile) -> dict[str, Any]:
        cpu, gpu = Cpu(**job["cpu"]), job["gpu"] and Gpu(**job["gpu"])
        power = power_model(self._plan.study.hardware, cpu, gpu, profile.gpu_sensor == "model")
        return {**job, "power": asdict(power)}


def _check_pairing(run: Run, episode: Episode, record: dict[str, Any]) -> None:
    if record["episode_hash"] != episode.content_hash():
        raise UserError(
            f"It ran on another episode {episode.index} than is drawn now, because the sampling "
            "code has changed.",
            "Undo that change, or run again with --remeasure.",
            run.label,
        )
