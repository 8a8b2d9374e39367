"""A study with everything resolved: its labels on one side, keyed work on the other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count, pairwise, takewhile
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core.block_settings import whole_blocks
from carbonbench.core.errors import listed
from carbonbench.core.hashing import digest
from carbonbench.core.inputs import Modality
from carbonbench.core.store import RESULTS, Store
from carbonbench.data.split_settings import DEV_MEMORY
from carbonbench.episodes.shift_settings import Rotation
from carbonbench.families.registry import FAMILIES
from carbonbench.policy.settings import PlannedGate, is_score_entry
from carbonbench.results.manifest import DatasetInfo, SuiteStanding
from carbonbench.study.data_specs import (
    UNDER_STORED_NAMES,
    DataCheckAddress,
    Draws,
    Pool,
    Span,
    pool_address,
)
from carbonbench.study.first_release import first_release_key
from carbonbench.study.settings import Study
from carbonbench.study.specs import Calibration, Cell, Spec, Training
from carbonbench.study.task import Task

WORKFLOW_FOLDER = ".workflow"
_LIGHT_INPUTS = 1000  # in an episode
_LIGHT_SHARD = 100  # unmetered episodes


class SplitSize(BaseModel):
    rows: int
    inputs: int  # in one episode, roughly
    unit: int  # episodes in a statistical unit: a stratified round, or a continual block

    @classmethod
    def of(cls, task: Task, family: str, rows: int, strata: list[list[str]]) -> "SplitSize":
        """`strata` holds the classes of each."""
        unit = task.continual.block if task.continual else len(strata) if task.stratify else 1
        if not isinstance(task.queries, int):
            return cls(rows=rows, inputs=rows, unit=unit)
        ways = task.way_range[1] if task.way_range else max(map(len, strata))
        each = task.shot_range[1] + task.queries + task.unlabelled
        return cls(
            rows=rows, inputs=each * (ways if FAMILIES[family].has_classes else 1), unit=unit
        )

    @property
    def light(self) -> bool:
        return self.inputs <= _LIGHT_INPUTS

    def whole_units(self, episodes: int) -> int:
        return episodes + -episodes % self.unit


class PlannedTask(BaseModel):
    """A task whose data has been checked."""

    model_config = UNDER_STORED_NAMES

    pool: Pool
    data_check: DataCheckAddress
    dataset: DatasetInfo
    warnings: list[str]
    draws: dict[str, Draws]  # by split
    description: str
    # Tasks with the same value share their draws, and so are dependent.
    pairing: str
    modality: Modality = "text"
    mixed_scales: bool = False  # of its numeric features
    round_size: int = 1  # test episodes in a statistical unit
    sizes: dict[str, SplitSize] = {}  # by split
    untested: float = 0.0  # the share of the test split that hold-outs never ask
    distinct_rows: int | None = None  # in all splits
    severity: float | None = None

    @property
    def family(self) -> str:
        return self.draws["test"].family

    @property
    def further(self) -> int:
        """How many further draws each episode offers."""
        return self.pool.simulation.further if self.pool.simulation else 0

    @property
    def rotation(self) -> Rotation | None:
        return self.draws["test"].shift.rotate

    @property
    def paraphrases(self) -> bool:
        """Whether `Support.phrasing` can be above 0."""
        return bool(self.draws["test"].shift.paraphrase)

    @property
    def variable(self) -> bool:
        """Whether episodes differ in ways or shots, so that no cost is exact."""
        sampling = self.draws["test"].sampling
        if self.draws["test"].continual:
            return True  # what an episode costs may follow from those before it
        return (
            bool(sampling.variable)
            or sampling.ways == "all"
            or FAMILIES[self.family].several_classes
        )


class Run(BaseModel):
    """A cell under the names that the user gave it."""

    task: str
    split: str
    method: str
    config: str
    knobs: dict[str, Any]  # defaults included
    cell: Cell
    episodes: int  # in a race, the most that it may run, until `racing.replay` cuts that
    repeat: int = 0
    metered: int | None = None  # how many of its first episodes, if not all
    rounds: list[int] = []  # in a race: the counts at which its task's rounds end
    members: list[tuple[str, str]] = []  # the methods and configs that it is made of

    @property
    def metered_episodes(self) -> int:
        return self.episodes if self.metered is None else min(self.metered, self.episodes)

    @property
    def awaits(self) -> list[Training]:
        tables = self.cell.tables_for(metered=self.metered_episodes == self.episodes)
        return [*self.cell.offline, *tables]

    @property
    def label(self) -> str:
        task = self.task if self.split == "test" else f"{self.task} ({self.split})"
        repeat = f", repeat {self.repeat}" if self.repeat else ""
        return f"{self.method} [{self.config}] on {task}{repeat}"


class Plan(BaseModel):
    study: Study
    file: str | None = None  # that holds all of it
    suite: SuiteStanding | None = None
    tasks: dict[str, PlannedTask]
    runs: list[Run]
    gates: dict[str, PlannedGate] = {}
    calibration: Calibration | None  # None where nothing is metered
    sensors: dict[str, str]  # by part: which one, and why
    advice: list[str]  # on what the methods' grids leave untried
    resource_users: dict[str, list[str]] = {}  # the methods seen to use each of the track's
    plugins: dict[str, str]  # source text, by `<code hash>/<module>.py`
    plugin_folders: dict[str, str] = {}  # by reference, that hash
    differences: list[str] = []  # from the results folder whose study it runs again
    # The hash of all the above and of CarbonBench itself. What follows the shards is cheap, so
    # it is made again whenever this changes.
    key: str = ""

    @property
    def folder(self) -> Path:
        return RESULTS / self.study.name

    @property
    def races(self) -> bool:
        return any(task.race for task in self.study.tasks.values())

    @property
    def warnings(self) -> list[str]:
        of_data = (warning for task in self.tasks.values() for warning in task.warnings)
        return list(dict.fromkeys([*self.differences, *of_data]))

    @property
    def config(self) -> dict[str, Any]:
        """The study as its file would say it, with every default, and each hub model's commit."""
        # The gates' scores are added again when the config is read.
        scores = {"methods": set(filter(is_score_entry, self.study.methods))}
        config = self.study.model_dump(mode="json", by_alias=True, exclude=scores)
        models = (spec for run in self.runs for spec in run.cell.setup.models)
        for model in (part.source or part for spec in models for part in spec.parts or [spec]):
            if commit := model.identity.get("commit"):
                config["revisions"][model.name] = commit
        return config

    @property
    def resources(self) -> dict[str, str]:
        """By method, a hash of the files that its configs read, where they read any."""
        hashes = defaultdict(set)
        for run in self.runs:
            if own := run.cell.setup.keyed.get("templates"):
                hashes[run.method].add(own)
        return {method: digest(sorted(own)) for method, own in hashes.items()}

    def with_episodes(self, counts: Sequence[int]) -> "Plan":
        """With these counts for its runs, as a race has cut them, and the same key."""
        runs = [
            run.model_copy(update={"episodes": count, "cell": run.cell.model_copy()})
            for run, count in zip(self.runs, counts, strict=True)
        ]
        # A copy would keep the cached addresses.
        fields: dict[str, Any] = {name: getattr(self, name) for name in Plan.model_fields}
        fields["runs"] = runs
        return Plan.model_construct(**fields)

    def spans(self, run: Run) -> list[Span]:
        """The borders do not move with the counts, so raising one keeps every whole shard."""
        metered, size = run.metered_episodes, self.shard_size(run)
        borders = {*range(0, metered, size), metered, *run.rounds, run.episodes}
        if metered < run.episodes:
            size = _LIGHT_SHARD if self.tasks[run.task].sizes[run.split].light else size
            # Ten of that size, and then five times as large.
            later = takewhile(run.episodes.__gt__, count(10 * size, 5 * size))
            borders |= {at for at in (*range(0, 10 * size, size), *later) if at > metered}
        inside = sorted(at for at in borders if at <= run.episodes)
        return [Span(start, stop, start < metered) for start, stop in pairwise(inside)]

    def shard_size(self, run: Run) -> int:
        return whole_blocks(self.study.protocol.shard_size, run.cell.draws.continual)

    @cached_property
    def shards(self) -> dict[str, tuple[Run, Span]]:
        """By address. Runs that differ only in their labels share shards."""
        return {run.cell.address(span): (run, span) for run, span in self._pieces()}

    @cached_property
    def episode_files(self) -> dict[str, Draws]:
        return {run.cell.draws.address(span): run.cell.draws for run, span in self._pieces()}

    @cached_property
    def trainings(self) -> dict[str, Training]:
        """With the indexes, and the tables of embeddings."""
        return {job.address: job for run in self.runs for job in run.awaits}

    @property
    def derived(self) -> dict[str, BackboneSpec]:
        return {key: spec for run in self.runs for key, spec in run.cell.setup.derived.items()}

    def memories_in(self, index: Training) -> list[str]:
        memories = (memory for run in self.runs for memory in run.cell.setup.memories)
        return list(dict.fromkeys(m.name for m in memories if m.index.key == index.key))

    def served_by(self, training: Training) -> list[Run]:
        return [r for r in self.runs if any(job.key == training.key for job in r.awaits)]

    def trained_for(self, training: Training) -> str:
        """In words, the configs that share it."""
        runs = self.served_by(training)
        methods, tasks = (dict.fromkeys(getattr(r, n) for r in runs) for n in ("method", "task"))
        if training.embeds and training.setup.backbone:
            split = f" ({training.memory_split})" * (training.memory_split != "test")
            return f"the embeddings ({training.setup.backbone.label}) of {listed(tasks, 2)}{split}"
        if training.memory_split:
            encoder = training.setup.backbone
            what = f"index ({encoder.label})" if encoder else "rows"
            what += " for dev" * (training.memory_split == DEV_MEMORY)
            return f"the {what} of {listed(self.memories_in(training), 2)} on {listed(tasks, 2)}"
        configs = dict.fromkeys(run.config for run in runs)
        more = f" and {len(configs) - 1} more" if len(configs) > 1 else ""
        return f"{listed(methods, 2)} [{runs[0].config}{more}] on {listed(tasks, 2)}"

    @property
    def pools(self) -> dict[str, Pool]:
        return {pool_address(task.pool.key): task.pool for task in self.tasks.values()}

    @property
    def specs(self) -> dict[str, Spec]:
        cells = [run.cell for run in self.runs]
        every: list[Spec] = [*self.pools.values(), *cells, *filter(None, [self.calibration])]
        every += [*(cell.draws for cell in cells), *self.trainings.values()]
        return {spec.key: spec for spec in every}

    @property
    def calibrations(self) -> list[str]:
        """The address of its calibration, if it has one."""
        return [self.calibration.address] if self.calibration else []

    def freeze(self) -> None:
        body = self.model_dump(mode="json", by_alias=True)
        # Computed again, the keys would move with each version that is raised later.
        for spec, written in self._as_written(body):
            written["key"] = spec.key
        own_store(self.folder).write("plan", body, {"key": self.key})

    def is_frozen(self) -> bool:
        entry = own_store(self.folder).inspect("plan")
        return entry is not None and entry.summary.get("key") == self.key

    @classmethod
    def frozen(cls, folder: Path) -> "Plan | None":
        """The plan of the last run that was started for this results folder."""
        if not (body := own_store(folder).recall("plan")):
            return None
        plan = cls.model_validate(body)
        if "metered" not in plan.study.protocol.model_fields_set:  # 0.1.0 metered every episode.
            protocol = plan.study.protocol.model_copy(update={"metered": "all"})
            plan.study = plan.study.model_copy(update={"protocol": protocol})
        for spec, written in plan._as_written(body):
            vars(spec)["key"] = written.get("key") or first_release_key(spec)
        return plan

    def _as_written(self, body: dict[str, Any]) -> Iterator[tuple[Spec, dict[str, Any]]]:
        """Each with its part of the plan's JSON, and after those that its key is made from."""
        if self.calibration:
            yield self.calibration, body["calibration"]
        for task, written in zip(self.tasks.values(), body["tasks"].values(), strict=True):
            yield task.pool, written["pool"]
            yield from zip(task.draws.values(), written["draws"].values(), strict=True)
        for run, row in zip(self.runs, body["runs"], strict=True):
            yield from _cell_as_written(run.cell, row["cell"])

    def _pieces(self) -> Iterator[tuple[Run, Span]]:
        return ((run, span) for run in self.runs for span in self.spans(run))


def _cell_as_written(cell: Cell, written: dict[str, Any]) -> Iterator[tuple[Spec, dict[str, Any]]]:
    for member, own in zip(cell.members, written.get("members", []), strict=True):
        yield from _cell_as_written(member, own)
    for name in ("draws", "training", "table"):
        if spec := getattr(cell, name):
            yield spec, written[name]
    if cell.setup.memory:
        yield cell.setup.memory.index, written["setup"]["memory"]["index"]
    yield cell, written


def own_store(folder: Path) -> Store:
    """Where the workflow keeps its state for one study. The results do not need it."""
    return Store(folder / WORKFLOW_FOLDER)
