"""A simulated task's part of the plan. It has no data to check."""

from carbonbench.core.errors import UserError, suggest
from carbonbench.core.hashing import digest
from carbonbench.core.simulator_settings import Simulation
from carbonbench.data.split_settings import Split
from carbonbench.episodes import simulator
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.results.manifest import DatasetInfo
from carbonbench.study.data_specs import Draws, Pool
from carbonbench.study.plan import PlannedTask, SplitSize
from carbonbench.study.task import Task

# The keys that only a data set gives a meaning to.
_FOR_DATA = (
    *("source", "regime", "split", "shift", "variable", "stratify", "small_classes"),
    *("also_shifted", "continual", "federated", "out_of_scope"),
)


def plan_simulated(task: Task, seed: int) -> PlannedTask:
    settings, family, sampling = _simulation(task), task.simulated_family, task.sampling
    _check(task, sampling)
    pool = Pool(content=_content(settings), simulation=settings, split=Split(), family=family)
    bounds = None if settings.has_classes else settings.range
    return PlannedTask(
        pool=pool,
        draws={
            split: Draws(
                pool=pool.key,
                split=split,
                seed=seed,
                sampling=sampling,
                family=family,
                range=bounds,
            )
            for split in task.episodes_by_split
        },
        description=f"{task.simulator} simulator at delta {task.delta:g}, "
        + sampling.describe(family),
        pairing=simulator.Simulator(settings, sampling, seed, "test").stream,
        data_check="",
        dataset=DatasetInfo(name=f"the {task.simulator} simulator", content_hash=pool.content),
        warnings=[],
        sizes=dict.fromkeys(task.episodes_by_split, SplitSize.of(task, family, 0, [[]])),
        modality="features",
        severity=task.delta if task.severity is None else task.severity,
    )


def simulated_dev(task: Task, sampling: Sampling | None) -> tuple[str, Simulation]:
    """The hash and the settings of its dev split, which no shift touches."""
    clean = _simulation(task).model_copy(update={"delta": 0.0})
    if sampling:
        _check_shape(clean, sampling)
    return _content(clean), clean


def _simulation(task: Task) -> Simulation:
    return Simulation(**task.model_dump(include=set(Simulation.model_fields)))


def _content(settings: Simulation) -> str:
    return digest(["simulation", settings.model_dump(exclude_defaults=True), simulator.VERSION])


def _check(task: Task, sampling: Sampling) -> None:
    name, family = task.simulator, task.simulated_family
    for key in (*_FOR_DATA, *["ways"] * (not task.has_classes)):
        if getattr(task, key) != Task.model_fields[key].default:
            fix = "Its shift is `delta`." if key == "shift" else "Remove it."
            raise UserError(f"The {name} simulator has no `{key}`.", fix)
    if task.shots == 0:
        raise UserError(f"The {name} simulator has no names to go by.", "Give it 1 shot or more.")
    if "family" in task.model_fields_set and task.family != family:
        raise UserError(f"The {name} simulator's family is {family}.", "Remove `family`.")
    # Brier's score would reward certainty, as a query's label is its likeliest class.
    utilities = [utility for utility in FAMILIES[family].utilities if utility != "brier"]
    if task.utility and task.utility not in utilities:
        cause = f"The {name} simulator has no utility '{task.utility}'."
        raise UserError(cause, suggest(task.utility, utilities))
    _check_shape(task, sampling)


def _check_shape(settings: Simulation, sampling: Sampling) -> None:
    if "all" in (sampling.ways, sampling.queries) or sampling.variable or sampling.natural:
        raise UserError(
            "A simulator's episodes have one shape, and its examples never run out.",
            "Give `ways`, `shots` and `queries` as numbers.",
        )
    ways = sampling.least_classes(settings.simulated_family)
    if settings.simulator == "logistic" and ways != 2:
        raise UserError("The logistic simulator has two classes.", "Use `simulator: softmax`.")
    if ways > settings.dimension:
        raise UserError(
            f"Each of {ways} classes needs a coordinate, but there are {settings.dimension}.",
            "Raise `dimension`, or lower `ways`.",
        )
