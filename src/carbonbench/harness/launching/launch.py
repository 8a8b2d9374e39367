"""All that the Snakefile knows. The rules hold no logic.

Only the main process reads the study. A cluster job parses the Snakefile again, perhaps days later,
and learns what it needs from its wildcards and from variables that the main process exported.
"""

import atexit
import inspect
import json
import os
import secrets
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from carbonbench.core import events
from carbonbench.core.errors import UserError
from carbonbench.core.exits import exit_on_mistake
from carbonbench.core.files import PACKAGE, SHIPPED
from carbonbench.core.locks import hold
from carbonbench.core.store import Store
from carbonbench.harness.jobs import variables
from carbonbench.harness.jobs.variables import REMEASURE
from carbonbench.harness.launching import preparation
from carbonbench.harness.launching.cluster import check_cluster
from carbonbench.harness.launching.stamps import (
    RULES,
    STAGES,
    await_entries,
    current_stages,
    stamp_path,
)
from carbonbench.metering.machine import detect_cpu, usable_cores, visible_gpus
from carbonbench.study import specs
from carbonbench.study.data_specs import Span, pool_address
from carbonbench.study.inventory import Inventory
from carbonbench.study.jobs import shuffled_place
from carbonbench.study.planner import default_config, make_plan

# A folder with only this package in it, for the Python of a conda environment.
_IMPORT_FOLDER = Path(".snakemake/carbonbench")
_OUTDATED = "-outdated"
_ALL_CORES = 100_000
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _called_for_each_job(function: _Function) -> _Function:
    """Snakemake reads the signature up to three times a call, so it is worked out once."""
    vars(function)["__signature__"] = inspect.signature(function)
    return function


class Launch:
    _inventory: Inventory  # at the start of the latest round

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._store = workflow, Store()
        methods = workflow.deployment_settings.deployment_method
        self._uses_conda = any(method.name == "CONDA" for method in methods)
        # By a job's name or a training's key, its inputs. A cluster job has them already.
        self._waits_for: dict[str, list[str]] = {}
        # The outputs of each round of the study's races. Any other study has one round.
        self._rounds: list[list[str]] = []
        self._made = set[str]()
        if workflow.is_main_process:
            with exit_on_mistake():
                self._open_study()
        exclusive = bool(os.environ[variables.EXCLUSIVE])
        on_workstation = workflow.is_main_process and not self._on_cluster
        # Snakemake cuts a number of threads to its cores, so a job that asks for more runs alone.
        self.alone = _ALL_CORES if on_workstation else 1
        self._own_threads = int(os.environ[variables.THREADS])
        self.threads = max(self._own_threads, self.alone if exclusive else 1)
        self.job_threads = _called_for_each_job(
            lambda wildcards: self.threads if _is_metered(wildcards) else self._own_threads
        )
        self._node_sharing = "--exclusive" if exclusive else ""
        environment = "gpu" if os.environ[variables.DEVICE] == "cuda" else "cpu"
        self.environment = str(SHIPPED / "envs" / f"{environment}.yaml")
        # Shell text, already quoted. The kind of job follows it.
        self.job = f"{self._python()} {shlex.quote(str(SHIPPED / 'workflow/scripts/job.py'))}"
        self.round_ended = self._in_this_run("rounds/{round}")

    def ended(self, kind: str, job: str = "{job}") -> str:
        return self._in_this_run(f"{kind}/{job}")

    def training(self, device: str) -> str:
        return self._path(specs.training_address(device, "{training}"))

    def index(self, device: str) -> str:
        return self._path(specs.index_address(device, "{training}"))

    def table(self, device: str) -> str:
        return self._path(specs.table_address(device, "{training}"))

    def inputs_of_training(self, wildcards: Any) -> list[str]:
        return self._waits_for.get(wildcards.training.removesuffix(_OUTDATED), [])

    @_called_for_each_job
    def inputs_of_job(self, wildcards: Any) -> list[str]:
        return self._waits_for.get(wildcards.job, [])

    def inputs_of_round(self, wildcards: Any) -> list[str]:
        return self._rounds[int(wildcards.round) - 1]

    def calibration(self, device: str) -> str:
        return self._path(specs.calibration_address(device, "{machine}"))

    def log(self, name: str) -> str:
        return str(self._store.root / "logs" / f"{name}.log")

    def stamp(self, rule: str) -> str:
        key = self.plan.key + (_OUTDATED if RULES[rule] in self._outdated_stages else "")
        return str(stamp_path(self.plan.folder, key, RULES[rule]))

    def stages(self, race: Any) -> Iterator[tuple[str, Callable[[Any], object]]]:
        """The rules that follow the shards, each with its inputs. `race` is the checkpoint."""

        def all_rounds(wildcards: Any) -> list[str]:
            while self.plan.races and self._rounds[-1]:
                race.get(round=len(self._rounds))  # It raises until the round has ended.
                with exit_on_mistake():
                    self._next_round()
            return self._rounds[-1]

        def after(before: str) -> Callable[[Any], str]:
            def needs(wildcards: Any) -> str:
                # These options name a rule on the way to the report, so each must be on that way.
                asked = self._workflow.dag_settings
                return self.stamp(before if asked.until or asked.omit_from else "merge")

            return needs

        yield "merge", all_rounds
        yield from ((rule, after(before)) for before, rule in pairwise(RULES))

    @staticmethod
    @_called_for_each_job
    def shard_priority(wildcards: Any) -> int:
        """Shard by shard, with configs shuffled."""
        key, _, name = wildcards.job.partition("-")
        span = Span.parse(name)
        return -1000 * span.start - shuffled_place(key, span) % 1000 - 1

    def resources(self, minutes: int, mb: int, **more: int) -> dict[str, object]:
        """A cluster job that was lost asks for more time and memory."""

        def growing(amount: int) -> Callable[..., int]:
            return _called_for_each_job(lambda wildcards, attempt: amount * attempt)

        asked = {"runtime": growing(minutes), "mem_mb": growing(mb)}
        sharing = _called_for_each_job(
            lambda wildcards: self._node_sharing * _is_metered(wildcards)
        )
        return {**asked, "slurm_extra": sharing, **more}

    def start(self) -> None:
        """Runs when there is work to do, and never in a dry run."""
        os.environ[variables.LATENCY] = str(self._workflow.execution_settings.latency_wait)
        with exit_on_mistake():
            if self._workflow.non_local_exec:
                check_cluster(self._workflow.executor_settings, self.plan.study.hardware)
            self._prepare_round()
            if self._uses_conda:
                _link_package()
            preparation.give_up_set_aside(self._store)
        plan = self._inventory.plan
        for difference in plan.differences:  # now too, since the run may be long
            events.note(f"Warning: {difference}")
        if any(plan.shards[address][1].metered for address in self._inventory.pending_shards):
            for part, choice in plan.sensors.items():
                events.note(f"Sensor for the {part}: {choice}")
        self._announce_round()

    def _next_round(self) -> None:
        await_entries(self._inventory.pending_shards, self._store)
        self._inventory = preparation.so_far(self.plan, self._store)
        self._schedule()
        self._prepare_round()
        if self._rounds[-1]:
            self._announce_round()

    def _prepare_round(self) -> None:
        plan = self._inventory.plan
        setups = [plan.shards[address][0].cell.setup for address in self._inventory.pending_shards]
        setups += [plan.trainings[address].setup for address in self._inventory.pending_trainings]
        if not self._workflow.non_local_exec:
            self._check_hardware(setups)
        preparation.fetch_models(setups)
        preparation.record_derived(plan, self._store)
        preparation.freeze(plan, self._store)
        for job in self._jobs:
            address = specs.job_address(os.environ[variables.RUN], job.name)
            self._store.write(address, job.model_dump(mode="json"))

    def _announce_round(self) -> None:
        plan, pending = self._inventory.plan, self._inventory.pending_shards
        shards = {address: plan.shards[address] for address in pending}
        trainings = self._inventory.pending_trainings
        events.emit(
            "started",
            shards={a: [run.label, span.start, span.stop] for a, (run, span) in shards.items()},
            trainings={a: plan.trained_for(plan.trainings[a]) for a in trainings},
            cached=sum(
                len(span.episodes) for a, (_, span) in plan.shards.items() if a not in shards
            ),
        )

    def _open_study(self) -> None:
        workflow = self._workflow
        study = _given_study(workflow.overwrite_configfiles)
        self.plan = make_plan(study, self._store, workflow.config_settings.config)
        self._export_job_shape()
        redo = os.environ.get(variables.REDO)
        if workflow.output_settings.dryrun or _is_a_query():
            self._look(redo)
        else:
            self._take_over(redo)
        self.results = f"{shlex.quote(str(self.plan.folder))} {self.plan.key}"

    def _take_over(self, redo: str | None) -> None:
        store = self._store
        self._lock = hold(store.lock_path("workflow"), "another run in this folder")
        # Now for a run that was killed before its first job, and at exit for this one.
        preparation.restore_set_aside(store)
        atexit.register(self._hand_back, Store(store.root.absolute()))
        self._inventory = preparation.clear_the_way(Inventory.take(self.plan, store), store, redo)
        self._outdated_stages: set[str] = set()
        self._schedule()
        folder = self.plan.folder.absolute()
        report = stamp_path(folder, self.plan.key, "report")
        events.emit("planned", folder=str(folder), report_stamp=str(report))

    def _hand_back(self, store: Store) -> None:
        preparation.restore_set_aside(store)
        preparation.forget_jobs(store)
        self._lock.release()

    def _look(self, redo: str | None) -> None:
        """Takes no lock and removes nothing, so what a run would remove gets another name."""
        self._inventory = preparation.so_far(self.plan, self._store)
        self._schedule(redo)
        runs_shards = preparation.shards_to_run(self._inventory, redo)
        current = [] if runs_shards else current_stages(self._inventory)
        self._outdated_stages = set(STAGES) - set(current)

    def _schedule(self, redo: str | None = None) -> None:
        """Adds a round. Snakemake is spared the entries that are whole, and their time stamps."""
        inventory, whole = self._inventory, self._inventory.summaries
        self._jobs = preparation.jobs_to_run(inventory, redo)
        trainings = preparation.trainings_to_run(inventory, redo)
        calibrations = [
            a for a in inventory.plan.calibrations if a not in whole or redo == REMEASURE
        ]
        outputs = {}  # by the address of each entry to make
        for address in (*calibrations, *trainings):
            is_there = address in whole or address in inventory.damaged  # only in a dry run
            outputs[address] = self._path(address + _OUTDATED * is_there)
        for job in self._jobs:
            ended = self.ended("episodes" if job.pool else job.device, job.name)
            outputs |= {address: ended for address in job.makes if redo or address not in whole}
        if lost := outputs.keys() & self._made:  # or the race would never end
            cause = "This was stored in an earlier round of the race, and is gone or damaged."
            raise UserError(cause, "Run the same command again.", self._path(min(lost)))
        self._made.update(outputs)
        needs = {job.name: job.needs for job in self._jobs}
        for training in (inventory.plan.trainings[address] for address in trainings):
            needs[training.key] = [pool_address(training.pool)]
        for name, addresses in needs.items():
            self._waits_for[name] = sorted({outputs[a] for a in addresses if a in outputs})
        self._rounds.append(list(dict.fromkeys(outputs.values())))

    def _export_job_shape(self) -> None:
        profiles = (run.cell.setup.hardware for run in self.plan.runs)
        on_gpu = next((profile for profile in profiles if profile.device == "cuda"), None)
        os.environ[variables.DEVICE] = "cuda" if on_gpu else "cpu"
        os.environ[variables.THREADS] = str(self.plan.study.protocol.threads)
        os.environ[variables.RUN] = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"
        calibration = self.plan.calibration
        os.environ[variables.EXCLUSIVE] = "yes" * bool(
            calibration and calibration.hardware.reads_host
        )
        # On a cluster, the scheduler hands out the GPUs.
        if on_gpu and not self._on_cluster and "gpu" not in self._workflow.global_resources:
            gpus = sum(on_gpu.accepts(gpu) for gpu in visible_gpus())
            self._workflow.register_resource("gpu", max(gpus, 1))

    @property
    def _on_cluster(self) -> bool:
        """Known before the executor is, as only a cluster is given a number of nodes."""
        return self._workflow.resource_settings.nodes is not None

    def _check_hardware(self, setups: list[specs.Setup]) -> None:
        """Each job would refuse too, but only after models were fetched and shards given up."""
        for profile in {setup.hardware for setup in setups}:
            profile.check_cpu(detect_cpu(), usable_cores())
            if profile.device == "cuda":
                profile.matching_gpus(visible_gpus())

    def _python(self) -> str:
        if not self._uses_conda:
            return shlex.quote(sys.executable)
        # Snakemake clears the variable on activating an environment.
        folders = filter(None, [str(_IMPORT_FOLDER), os.environ.get("PYTHONPATH")])
        return f"PYTHONPATH={shlex.quote(os.pathsep.join(folders))} python"

    def _in_this_run(self, name: str) -> str:
        return str(self._store.root / specs.job_address(os.environ[variables.RUN], name))

    def _path(self, address: str) -> str:
        return str(self._store.path(address))


def _is_metered(wildcards: Any) -> bool:
    """Only a job that runs shards can be otherwise."""
    job = wildcards.get("job")
    return not job or Span.parse(job.partition("-")[2]).metered


def _given_study(config_files: Sequence[str]) -> Path | Mapping[str, Any]:
    if config_files:
        return Path(config_files[-1])
    if as_json := os.environ.get(variables.STUDY):
        return json.loads(Path(as_json).read_bytes())
    return Path(os.environ.get(variables.CONFIG) or default_config())


def _is_a_query() -> bool:
    """The Snakefile is not told of options such as --summary, which run no job."""
    from snakemake.cli import get_argument_parser

    options, _ = get_argument_parser().parse_known_args()
    asks = (
        "list_",
        "dag",
        "d3dag",
        "rulegraph",
        "filegraph",
        "summary",
        "detailed_summary",
        "lint",
    )
    return any(value for name, value in vars(options).items() if name.startswith(asks))


def _link_package() -> None:
    link = _IMPORT_FOLDER / "carbonbench"
    if link.resolve() != PACKAGE:
        _IMPORT_FOLDER.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(PACKAGE)
