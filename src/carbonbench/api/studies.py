"""What can be asked of a study without running it: `plan`, `check` and `gc`."""

import traceback
from bdb import BdbQuit
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from carbonbench.core.errors import UserError
from carbonbench.core.files import PACKAGE
from carbonbench.core.locks import holding
from carbonbench.core.plugins import forgetting_modules
from carbonbench.core.store import Store
from carbonbench.families.base import InvalidPredictions
from carbonbench.harness.jobs.data_jobs import drawing
from carbonbench.harness.jobs.spending import spent_usd
from carbonbench.harness.jobs.variables import REMEASURE
from carbonbench.harness.launching.preparation import shards_to_run, so_far, trainings_to_run
from carbonbench.harness.trials.foreground import Foreground
from carbonbench.harness.trials.hosted_forecast import HostedForecast, forecast_hosted
from carbonbench.harness.trials.pilot import Precision, expected_precision, pilots
from carbonbench.harness.trials.trial import try_config
from carbonbench.methods.registry import inspect_method
from carbonbench.results.log_rows import utility_of
from carbonbench.study import garbage
from carbonbench.study.advice import undeclared
from carbonbench.study.forecast import Forecast, TrainingForecast, forecast, forecast_trainings
from carbonbench.study.plan import Plan, Run
from carbonbench.study.planner import default_config, make_plan
from carbonbench.study.rerunning import matching


@dataclass(frozen=True)
class HostedSpending:
    runs: list[HostedForecast]
    spent_usd: float
    limit_usd: float | None


@dataclass(frozen=True)
class Preview:
    """But for `confidence`, these are the keys of `plan --json`."""

    runs: list[Forecast]
    races: list[str]  # the tasks whose race has not ended. `runs` holds only its next round.
    trainings: list[TrainingForecast]
    precision: list[Precision]
    hosted: HostedSpending | None
    sensors: dict[str, str]
    warnings: list[str]
    confidence: float


def preview(study: Path | None, redo: str | None, half_width: float, gap: float) -> Preview:
    """What a run would do and cost, and how many episodes give this half-width and this gap."""
    store = Store()
    inventory = so_far(make_plan(study or default_config(), store), store)
    plan = inventory.plan
    shards, trainings = shards_to_run(inventory, redo), trainings_to_run(inventory, redo)
    unfinished = (plan.shards[address][0] for address in inventory.pending_shards)
    hosted = None
    if any(run.cell.setup.is_hosted for run in plan.runs):
        limit = plan.study.prices.limit_usd if plan.study.prices else None
        spent = spent_usd(store, plan.study.name)
        hosted = HostedSpending(forecast_hosted(plan, store, shards), spent, limit)
    cautions = plan.suite.cautions if plan.suite else []
    return Preview(
        runs=forecast(inventory, store, inventory.summaries.keys() & shards, f"--{redo}"),
        races=list(dict.fromkeys(run.task for run in unfinished if run.rounds)),
        trainings=forecast_trainings(inventory, store, trainings, resumes=redo != REMEASURE),
        precision=expected_precision(plan, pilots(plan, store), half_width, gap),
        hosted=hosted,
        sensors=plan.sensors,
        warnings=[*plan.warnings, *inventory.warnings(), *plan.advice, *cautions],
        confidence=plan.study.analysis.confidence,
    )


@dataclass(frozen=True)
class MethodChecks:
    faults: Iterator[tuple[str, list[str]]]  # each config's label and faults, as it is tried
    warnings: list[str]


def check_methods(study: Path | None, asked: Mapping[str, object]) -> MethodChecks:
    """`asked` may hold a `method`, a `task` and a `config`."""
    plan = make_plan(study or default_config(), Store())
    runs = matching(plan, asked)
    places = {run.method: run.cell.setup.method for run in runs}
    return MethodChecks(
        ((run.label, _faults(plan, run)) for run in runs),
        undeclared({name: inspect_method(place) for name, place in places.items()}),
    )


def _faults(plan: Plan, run: Run) -> list[str]:
    try:
        return [f"{rule}. {evidence}" for rule, evidence in try_config(plan, run, Store())]
    except (UserError, InvalidPredictions) as error:
        return [f"It fails. {error}"]
    except BdbQuit:
        raise
    except Exception as error:  # the method's own, so its author needs to see where
        return ["It fails.", *_traceback(error)]


def _traceback(error: BaseException) -> list[str]:
    shown = traceback.TracebackException.from_exception(error)
    ours = [Path(frame.filename).is_relative_to(PACKAGE / "harness") for frame in shown.stack]
    if any(ours) and not ours[-1]:
        del shown.stack[: -ours[::-1].index(True)]  # the frames that lead to the method
    return "".join(shown.format()).splitlines()


@dataclass(frozen=True)
class EpisodeCheck:
    label: str
    faults: list[str]
    score: str = ""


@forgetting_modules()
def check_episode(study: Path | None, asked: Mapping[str, object], index: int) -> EpisodeCheck:
    """Runs it in this process. `asked` holds what `rerunning.command` gives as options."""
    plan = make_plan(study or default_config(), store := Store())
    (run,) = matching(plan, asked, only_one=True)
    if not 0 <= index < run.episodes:
        cause = f"{run.label} has no episode {index}."
        raise UserError(cause, f"Choose from 0 to {run.episodes - 1}.")
    draw = drawing(store, plan.tasks[run.task].pool, run.cell.draws)
    episode, label, task = draw(index), f"{run.label}, episode {index}", plan.study.tasks[run.task]
    try:
        predictions = Foreground(run.cell, store, draw).predict(episode)
    except InvalidPredictions as error:
        return EpisodeCheck(label, [f"Its predictions are invalid. {error}"])
    except BdbQuit:
        raise
    except (Exception, SystemExit, KeyboardInterrupt) as error:  # Ctrl-C shows where it hangs.
        return EpisodeCheck(label, _traceback(error))
    utility = utility_of(task.family, task.utility_name, episode, predictions)
    return EpisodeCheck(label, [], f"{task.utility_name} {utility:.3f}")


def collect_garbage(keep: Iterable[Path], delete: bool) -> dict[Path, int] | None:
    """The size of each file that no study uses, in results/ or `keep`. None without a store."""
    store = Store()
    if not store.root.is_dir():
        return None
    store.check_format()
    lock = holding(store.lock_path("workflow"), "the run in this folder")
    with lock if delete else nullcontext():
        plans = [*garbage.started_plans(), *(make_plan(path, store) for path in keep)]
        sizes = {path: path.stat().st_size for path in garbage.unused_files(store, plans)}
        if delete:
            garbage.delete(sizes, store)
    return sizes
