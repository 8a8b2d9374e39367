"""Each task's data, checked before any job. A check that passed is remembered."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple, TypeVar

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, listed, located
from carbonbench.core.hashing import digest
from carbonbench.core.inputs import Media, Modality, Stored
from carbonbench.core.record import Record
from carbonbench.core.simulator_settings import Simulation
from carbonbench.core.source_hash import package_hash
from carbonbench.core.store import Store
from carbonbench.data.examples import Data
from carbonbench.data.items import Item, Pools, inputs_with_several_labels
from carbonbench.data.loading import credit, fingerprint, pinned
from carbonbench.data.settings import Dataset
from carbonbench.data.split_settings import Regime, Split
from carbonbench.data.splits import Splitter
from carbonbench.episodes.dev import dev_items, dev_seed
from carbonbench.episodes.feasibility import Feasibility
from carbonbench.episodes.federation import as_drawn_from
from carbonbench.episodes.open_set import in_scope
from carbonbench.episodes.settings import Sampling
from carbonbench.episodes.shift_settings import Shift
from carbonbench.families.registry import FAMILIES
from carbonbench.results.manifest import DatasetInfo
from carbonbench.retrieval import settings as retrieval
from carbonbench.retrieval.corpus import corpus_items
from carbonbench.study.data_specs import DATA_CHECKS, Draws, Pool
from carbonbench.study.grid import task_place
from carbonbench.study.plan import PlannedTask, SplitSize
from carbonbench.study.settings import Study
from carbonbench.study.simulated_task import plan_simulated, simulated_dev
from carbonbench.study.task import Task
from carbonbench.study.task_data import TaskData
from carbonbench.study.task_fit import (
    check_blocks,
    check_clients,
    check_continual,
    check_fit,
    check_open_set,
    check_renaming,
)

Found = TypeVar("Found", bound=Record)


class _SplitFacts(Record):
    range: tuple[float, float] | None
    descriptions: dict[str, str]
    size: SplitSize


class _TaskFacts(Record):
    content: str
    rows: int
    family: str
    data_family: str
    modality: Modality
    mixed_scales: bool
    splits: dict[str, _SplitFacts]
    untested: float
    distinct_rows: int
    round_size: int
    warnings: list[str]


class DevFacts(Record):
    """What `Training` holds of its dev split."""

    dev: str
    range: tuple[float, float] | None
    simulation: Simulation | None = None


class MemoryFacts(Record):
    """What a memory of a split would hold for the episodes."""

    content: str
    rows: int
    splits_without_classes: list[str]
    has_other_classes: bool


class _Loading(NamedTuple):
    """The arguments of `TaskData.load`."""

    dataset: Dataset
    source: Dataset | None
    family: str | None
    regime: Regime

    @classmethod
    def of(cls, task: Task) -> "_Loading":
        assert task.dataset, "a simulator has no files"
        dataset = task.dataset.as_published() if task.split.official else task.dataset
        asked = task.family if "family" in task.model_fields_set else None
        return cls(dataset, task.source, asked, task.regime)


def plan_tasks(
    study: Study, file: ConfigFile, store: Store, drawn: bool = True
) -> tuple[Study, dict[str, PlannedTask]]:
    """The study with each task's family and its data's commit filled in, and its tasks."""
    checker, planned, tasks = DataChecker(store, study.seed, drawn), {}, {}
    for name, task in study.tasks.items():
        with located(task_place(file, name)):
            given = {"dataset": task.dataset, "source": task.source}
            task = task.model_copy(
                update={k: pinned(own, store) for k, own in given.items() if own}
            )
            planned[name] = checker.check(task)
        tasks[name] = task.model_copy(update={"family": planned[name].family})
    return study.model_copy(update={"tasks": tasks}), planned


class DataChecker:
    def __init__(self, store: Store, seed: int, drawn: bool = True) -> None:
        self._store, self._seed, self._drawn = store, seed, drawn
        self._code = package_hash("core", "data", "families", "episodes", "study")
        self._fingerprint = cache(fingerprint)
        # The tasks of a grid follow each other, and data can be large.
        self._load, self._split = lru_cache(1)(_load), lru_cache(1)(self._split_afresh)

    def check(self, task: Task) -> PlannedTask:
        if task.dataset is None:
            return plan_simulated(task, self._seed)
        address, found = self._remembered(
            task, ["undrawn"] * (not self._drawn), _TaskFacts, lambda: self._examine(task)
        )
        pool = Pool(
            dataset=_Loading.of(task).dataset,
            source=task.source,
            content=found.content,
            split=task.split,
            regime=task.regime,
            family=found.data_family,
        )
        family = found.family
        draws = {
            split: Draws(
                pool=pool.key,
                split=split,
                seed=self._seed,
                sampling=task.sampling,
                family=family,
                shift=task.shift.active(),
                continual=task.continual,
                federated=task.federated and task.federated.for_draws,
                out_of_scope=task.out_of_scope,
                range=found.splits[split].range,
                descriptions=found.splits[split].descriptions,
            )
            for split in task.episodes_by_split
        }
        clean = Draws(**{**dict(draws["test"]), "shift": Shift(), "descriptions": {}})
        clean.out_of_scope = 0.0  # it only adds queries
        if task.federated and task.federated.partition != "domain":
            clean.federated = None  # it only deals out the same examples
        severities = list(task.shift.severities.values())
        only = severities[0] if len(severities) == 1 else None
        dataset = {**credit(task.dataset), "content_hash": found.content, "rows": found.rows}
        dataset |= {"source": credit(task.source)} if task.source else {}
        return PlannedTask(
            pool=pool,
            draws=draws,
            description=_description(task, family),
            pairing=clean.key,
            data_check=address,
            dataset=DatasetInfo.model_validate(dataset),
            warnings=found.warnings,
            round_size=found.round_size,
            sizes={split: facts.size for split, facts in found.splits.items()},
            untested=found.untested,
            distinct_rows=found.distinct_rows,
            modality=found.modality,
            mixed_scales=found.mixed_scales,
            severity=only if task.severity is None else task.severity,
        )

    def check_dev(
        self, task: Task, family: str, sampling: Sampling | None, episodes: int
    ) -> tuple[str, DevFacts]:
        """For `prepare`: the check's address, and what it found."""
        if task.simulator:
            content, clean = simulated_dev(task, sampling)
            return "", DevFacts(dev=content, range=None, simulation=clean)

        def examine() -> DevFacts:
            pools, _ = self._split(loading := _Loading.of(task), task.split)
            if not (items := dev_items(pools["dev"])):
                raise UserError("The dev split is empty.", "Set split.dev above 0.")
            if sampling:
                seed = dev_seed(self._seed)
                feasibility = Feasibility(
                    pools | {"dev": items}, sampling, seed, family, task.regime
                )
                feasibility.check("dev", episodes)
            return DevFacts(dev=digest(items), range=self._load(loading)[0].of_split("dev").range)

        question = [sampling and sampling.model_dump(), episodes]
        return self._remembered(task, question, DevFacts, examine)

    def check_memory(self, task: Task, split: str) -> tuple[str, MemoryFacts]:
        def examine() -> MemoryFacts:
            pools, _ = self._split(loading := _Loading.of(task), task.split)
            family = FAMILIES[self._load(loading)[0].target.family]

            def classes(items: list[Item]) -> set[str]:
                return {name for item in items for name in family.classes_of(item)}

            held = classes(items := corpus_items(pools[split]))
            served = (n for n in task.episodes_by_split if split in ("dev", task.memory_share(n)))
            asked = {name: classes(pools[name]) for name in served}
            ways = task.way_range[1] if task.way_range else len(held)
            return MemoryFacts(
                content=digest(items),
                rows=len(items),
                splits_without_classes=[name for name in asked if not held & asked[name]],
                has_other_classes=len(held) > ways or all(held - own for own in asked.values()),
            )

        return self._remembered(task, ["memory", split, retrieval.VERSION], MemoryFacts, examine)

    def _remembered(
        self, task: Task, question: object, kind: type[Found], examine: Callable[[], Found]
    ) -> tuple[str, Found]:
        files = [self._fingerprint(dataset) for dataset in (task.dataset, task.source) if dataset]
        written = task.model_dump(exclude_unset=True)
        address = f"{DATA_CHECKS}/{digest([files, written, self._seed, self._code, question])}"
        if (found := self._store.recall(address)) is None:
            self._store.write(address, found := examine().model_dump())
        return address, kind.model_validate(found)

    def _examine(self, task: Task) -> _TaskFacts:
        data, content = self._load(loading := _Loading.of(task))
        target = data.target
        family = loading.family or target.family
        warnings = check_fit(task, family, target)
        check_continual(task, family)
        pools, split_warnings = self._split(loading, task.split)
        drawn_from = {name: as_drawn_from(pool, task.federated) for name, pool in pools.items()}
        if task.out_of_scope:
            drawn_from = {name: in_scope(pool) for name, pool in pools.items()}
        feasibility, splits = Feasibility(drawn_from, task, self._seed, family, task.regime), {}
        for split, episodes in task.episodes_by_split.items():
            classes = feasibility.check(split, episodes if self._drawn else 0)
            check_clients(task, pools[split], split, family, self._seed)
            warnings += check_open_set(task, pools[split], split, family, self._seed)
            own = data.of_split(split)
            descriptions = check_renaming(task.shift.labels, classes, own)
            size = SplitSize.of(task, family, len(pools[split]), classes)
            splits[split] = _SplitFacts(range=own.range, descriptions=dict(descriptions), size=size)
        check_blocks(task, family, pools, self._seed)
        warnings += [*split_warnings, *feasibility.warnings]
        return _TaskFacts(
            content=content,
            rows=len(target.examples),
            family=family,
            data_family=target.family,
            modality=target.modality,
            mixed_scales=target.mixed_scales,
            splits=splits,
            untested=feasibility.untested,
            distinct_rows=sum(len(pools[s]) for s in pools if data.of_split(s) is target),
            round_size=splits["test"].size.unit,
            warnings=[warning for own in data.both for warning in own.warnings]
            + [f"{loading.dataset.path}: {warning}" for warning in warnings],
        )

    def _split_afresh(self, loading: _Loading, split: Split) -> tuple[Pools, list[str]]:
        data, _ = self._load(loading)
        splitter = Splitter(split, loading.regime, data.target.family)
        pools = data.pools(splitter)
        own = (pool for name, pool in pools.items() if data.of_split(name) is data.target)
        if ambiguous := inputs_with_several_labels([item for pool in own for item in pool]):
            shown = listed((_shown(given, data.target) for given in ambiguous), 3)
            splitter.warnings.append(
                f"It labels the same input in different ways: {shown}. Each such input stays in "
                "one split, and on one side of an episode."
            )
        return pools, splitter.warnings


def _load(loading: _Loading) -> tuple[TaskData, str]:
    data = TaskData.load(*loading)
    return data, data.content()


def _shown(given: Stored, data: Data) -> str:
    if isinstance(given, Media):
        return str(data.sources[given.content])
    return repr(given[:60] if isinstance(given, str) else given[:5])


def _description(task: Task, family: str) -> str:
    parts = [task.describe(family, task.split.official)]
    if task.out_of_scope:
        parts.append(f"{task.out_of_scope * 100:g}% out of scope")
    if task.regime != "in_domain":
        source = f" from {credit(task.source)['name']}" if task.source else ""
        parts.append(task.regime.replace("_", "-") + source)
    if task.split.official:
        parts.append("official split")
    parts += task.shift.describe()
    parts += [f"{rows} shifted too" for rows in dict.fromkeys(task.also_shifted)]
    parts += [track.describe() for track in (task.continual, task.federated) if track]
    parts += filter(None, [FAMILIES[family].remark])
    return ", ".join(parts)
