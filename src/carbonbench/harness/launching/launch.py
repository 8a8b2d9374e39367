"""All that the Snakefile knows. The rules hold no logic.

Only the main process reads the study. A cluster job parses the Snakefile again, perhaps days later,
and learns what it needs from its wildcards and from variables that the main process exported.
"""

import atexit
import inspect
import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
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
from carbonbench.harness.launching.stamps import STAGES, current_stages, stamp_path
from carbonbench.metering.machine import detect_cpu, usable_cores, visible_gpus
from carbonbench.metering.settings import Hardware
from carbonbench.study import data_specs, specs
from carbonbench.study.inventory import Inventory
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
    def __init__(self, workflow: Any) -> None:
        self._workflow, self._store = workflow, Store()
        methods = workflow.deployment_settings.deployment_method
        self._uses_conda = any(method.name == "CONDA" for method in methods)
        # By a job's key, the inputs that its path does not name. A cluster job has them already.
        self._waits_for: dict[str, list[str]] = {}
        if workflow.is_main_process:
            with exit_on_mistake():
                self._open_study()
        exclusive = bool(os.environ[variables.EXCLUSIVE])
        on_workstation = workflow.is_main_process and not self._on_cluster
        # Snakemake cuts a number of threads to its cores, so a job that asks for more runs alone.
        self.alone = _ALL_CORES if on_workstation else 1
        self.threads = max(int(os.environ[variables.THREADS]), self.alone if exclusive else 1)
        self._node_sharing = "--exclusive" if exclusive else ""
        environment = "gpu" if os.environ[variables.DEVICE] == "cuda" else "cpu"
        self.environment = str(SHIPPED / "envs" / f"{environment}.yaml")
        # Shell text, already quoted. The kind of job follows it.
        self.job = f"{self._python()} {shlex.quote(str(SHIPPED / 'workflow/scripts/job.py'))}"
        self.pool = self._path(data_specs.pool_address("{pool}"))
        self.episodes = self._path(data_specs.episodes_address("{pool}", "{draws}", "{span}"))

    def shard(self, device: str) -> str:
        return self._path(specs.shard_address(device, "{pool}", "{draws}", "{cell}", "{span}"))

    def training(self, device: str) -> str:
        return self._path(specs.training_address(device, "{training}"))

    def index(self, device: str) -> str:
        return self._path(specs.index_address(device, "{training}"))

    def pool_for_training(self, wildcards: Any) -> list[str]:
        return self._waits_for.get(wildcards.training.removesuffix(_OUTDATED), [])

    @_called_for_each_job
    def training_for_shard(self, wildcards: Any) -> list[str]:
        return self._waits_for.get(wildcards.cell.removesuffix(_OUTDATED), [])

    def episodes_for_shard(self, wildcards: Any) -> str:
        span = data_specs.Span.parse(wildcards.span)
        return self._path(data_specs.episodes_address(wildcards.pool, wildcards.draws, span))

    def calibration(self, device: str) -> str:
        return self._path(specs.calibration_address(device, "{machine}"))

    def log(self, name: str) -> str:
        return str(self._store.root / "logs" / f"{name}.log")

    def stamp(self, stage: str) -> str:
        key = self.plan.key + (_OUTDATED if stage in self._outdated_stages else "")
        return str(stamp_path(self.plan.folder, key, stage))

    def stages(self) -> Iterator[tuple[str, list[str]]]:
        """Those that follow the shards, each with its inputs."""
        needs = self.pending
        for stage in STAGES:
            yield stage, needs
            needs = [self.stamp(stage)]

    @staticmethod
    @_called_for_each_job
    def shard_priority(wildcards: Any) -> int:
        """Shard by shard, with configs shuffled, so that a machine's drift favours no method."""
        shuffle = zlib.crc32(f"{wildcards.cell}{wildcards.span}".encode()) % 1000
        return -1000 * int(wildcards.span.partition("-")[0]) - shuffle - 1

    def resources(self, minutes: int, mb: int, **more: int) -> dict[str, object]:
        """A cluster job that was lost asks for more time and memory."""

        def growing(amount: int) -> Callable[..., int]:
            return _called_for_each_job(lambda wildcards, attempt: amount * attempt)

        asked = {"runtime": growing(minutes), "mem_mb": growing(mb)}
        return {**asked, "slurm_extra": self._node_sharing, **more}

    def start(self) -> None:
        """Runs when there is work to do, and never in a dry run."""
        with exit_on_mistake():
            pending, plan = self._inventory.pending_shards, self.plan
            trainings = [plan.trainings[address] for address in self._inventory.pending_trainings]
            setups = [plan.shards[address][0].cell.setup for address in pending]
            setups += [training.setup for training in trainings]
            if self._workflow.non_local_exec:
                _check_cluster(self._workflow.executor_settings, plan.study.hardware)
            else:
                self._check_hardware(setups)
            preparation.fetch_models(setups)
            preparation.freeze(self.plan, self._store)
            if self._uses_conda:
                _link_package()
            preparation.give_up_set_aside(self._store)
        for part, choice in self.plan.sensors.items() if pending else ():
            events.note(f"Sensor for the {part}: {choice}")
        shards = {address: self.plan.shards[address] for address in pending}
        events.emit(
            "started",
            shards={a: [run.label, span.start, span.stop] for a, (run, span) in shards.items()},
            trainings={training.address: plan.trained_for(training) for training in trainings},
            cached=len(self.plan.shards) - len(pending),
        )

    def _open_study(self) -> None:
        workflow = self._workflow
        study = _given_study(workflow.overwrite_configfiles)
        self.plan = make_plan(study, self._store, workflow.config_settings.config)
        redo = os.environ.get(variables.REDO)
        if workflow.output_settings.dryrun or _is_a_query():
            self._look(redo)
        else:
            self._take_over(redo)
        self.results = f"{shlex.quote(str(self.plan.folder))} {self.plan.key}"
        self._export_job_shape()

    def _take_over(self, redo: str | None) -> None:
        store = self._store
        self._lock = hold(store.lock_path("workflow"), "another run in this folder")
        # Now for a run that was killed before its first job, and at exit for this one.
        preparation.restore_set_aside(store)
        atexit.register(self._hand_back, Store(store.root.absolute()))
        self._inventory = preparation.clear_the_way(Inventory.take(self.plan, store), store, redo)
        self._outdated_stages: set[str] = set()
        # Finished entries were checked above, so Snakemake is spared them, and their time stamps.
        pending = [*self._inventory.pending_inputs, *self._inventory.pending_shards]
        self.pending = list(map(self._path, pending))
        self._chain({address: address for address in self._inventory.pending_trainings})
        folder = self.plan.folder.absolute()
        report = stamp_path(folder, self.plan.key, "report")
        events.emit("planned", folder=str(folder), report_stamp=str(report))

    def _hand_back(self, store: Store) -> None:
        preparation.restore_set_aside(store)
        self._lock.release()

    def _look(self, redo: str | None) -> None:
        """Takes no lock and removes nothing, so what a run would remove gets another name."""
        inventory = Inventory.take(self.plan, self._store)
        present = {*inventory.summaries, *inventory.damaged}
        shards = [
            f"{_OUTDATED}/".join(address.rsplit("/", 1)) if address in present else address
            for address in preparation.shards_to_run(inventory, redo)
        ]
        inputs, calibration = inventory.pending_inputs, self.plan.calibration.address
        if calibration in inventory.damaged or (calibration in present and redo == REMEASURE):
            inputs = [*(set(inputs) - {calibration}), calibration + _OUTDATED]
        trainings = {
            address: address + _OUTDATED * (address in present)
            for address in preparation.trainings_to_run(inventory, redo)
        }
        self._chain(trainings)
        inputs = [*(a for a in inputs if a not in trainings), *trainings.values()]
        self.pending = list(map(self._path, [*inputs, *shards]))
        self._outdated_stages = set(STAGES) - set([] if shards else current_stages(inventory))

    def _chain(self, trainings: dict[str, str]) -> None:
        """`trainings` are those to run, each with the address under which Snakemake knows it."""
        for cell in (run.cell for run in self.plan.runs):
            awaited = [training for training in cell.offline if training.address in trainings]
            self._waits_for[cell.key] = [self._path(trainings[t.address]) for t in awaited]
            for training in awaited:
                pool = data_specs.pool_address(self.plan.trainings[training.address].pool)
                self._waits_for[training.key] = [self._path(pool)]

    def _export_job_shape(self) -> None:
        profiles = (run.cell.setup.hardware for run in self.plan.runs)
        on_gpu = next((profile for profile in profiles if profile.device == "cuda"), None)
        os.environ[variables.DEVICE] = "cuda" if on_gpu else "cpu"
        os.environ[variables.THREADS] = str(self.plan.study.protocol.threads)
        os.environ[variables.RUN] = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(2)}"
        os.environ[variables.EXCLUSIVE] = "yes" if self.plan.calibration.hardware.reads_host else ""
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

    def _path(self, address: str) -> str:
        return str(self._store.path(address))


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


def _check_cluster(executor_settings: Any, hardware: Hardware) -> None:
    """Before jobs go to one."""
    if re.search(r"""[\s'"$]""", sys.executable):
        raise UserError(
            "Snakemake does not quote Python's path in the commands that it submits.",
            "Install CarbonBench under a path without spaces, quotes or $.",
            sys.executable,
        )
    if getattr(executor_settings, "status_command", None) == "sacct" and shutil.which("sacct"):
        _check_accounting()
    events.note("Jobs go to the cluster's queue, and report here once they start.")
    if not hardware.cpu_model:
        events.note(
            "The study declares no hardware.cpu_model, so it is for this machine's hardware, "
            "and a job that lands on other hardware will refuse to run."
        )


def _check_accounting() -> None:
    """The SLURM plugin uses `sacct` wherever it is installed, and waits for ever if it fails."""
    asked = subprocess.run(["sacct", "--allocations"], capture_output=True, text=True)
    if asked.returncode:
        raise UserError(
            f"`sacct` fails here ({asked.stderr.strip()}), so no job would be seen to end.",
            "Add `--slurm-status-command squeue` after the profile.",
        )
