"""The config that is to be exported, and what its study measured for it."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic import ValidationError

from carbonbench.analysis.tables.registry import read_table, tables_in
from carbonbench.analysis.wording import brief
from carbonbench.audit.episode_view import chosen_name
from carbonbench.core.errors import UserError, listed, located
from carbonbench.deploy.manifest import Measured
from carbonbench.families.registry import FAMILIES
from carbonbench.methods.common.score_job import ScoreJob
from carbonbench.methods.registry import inspect_method
from carbonbench.policy.frozen import FOLDER, FrozenGate
from carbonbench.policy.members import ScoreMember
from carbonbench.policy.settings import is_score_entry
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import JOBS, LOG
from carbonbench.study.plan import WORKFLOW_FOLDER, Plan, Run


@dataclass(frozen=True)
class ChosenConfig:
    plan: Plan
    task: str
    method: str
    config: str
    runs: list[Run]  # the config's own, or those of a gate's scores and actions
    gate: FrozenGate | None = None
    # For each of a gate's scores, the least and the most that it saw.
    dev_scores: tuple[tuple[float, float] | None, ...] = ()


def frozen_plan(folder: Path) -> Plan:
    with suppress(ValidationError):
        if plan := Plan.frozen(folder):
            return plan
    _ = ResultsFolder(folder).manifest  # which says so, if this is no results folder at all
    raise UserError(
        f"An export needs the study's plan, in {WORKFLOW_FOLDER}/. That is missing here, as after "
        "`analyze`, or damaged, or of another version.",
        "Copy the folder with its hidden files, or run the study again, which keeps finished work.",
        folder,
    )


def choose(
    plan: Plan, folder: Path, method: str | None, config: str | None, task: str | None
) -> ChosenConfig:
    """A name may be left out where there is only one."""
    tested = [run for run in plan.runs if run.split == "test" and not run.repeat]
    with located(folder):
        methods = [name for name in plan.study.methods if not is_score_entry(name)]
        method = chosen_name("method", method, [*methods, *plan.gates])
        if method in plan.gates:
            task = chosen_name("task", task, plan.gates[method].weights)
        else:
            task = chosen_name("task", task, {run.task for run in tested if run.method == method})
        _check_task(plan, task)
        on_task = {(run.method, run.config): run for run in tested if run.task == task}
        if method in plan.gates:
            gate = FrozenGate.read(folder / FOLDER / f"{method}.json")
            members = [(m.name, m.config) for m in (*gate.scores, *gate.actions)]
            runs = [on_task[member] for member in members if member in on_task]
            config = _config(config, gate.rules)
            seen = tuple(_on_dev(score, ResultsFolder(folder)) for score in gate.scores)
            return ChosenConfig(plan, task, method, config, runs, gate, seen)
        own = {label: run for (name, label), run in on_task.items() if name == method}
        config = _config(_completed(config, own), own)
        _check_method(on_task[method, config])
        return ChosenConfig(plan, task, method, config, [on_task[method, config]])


def _config(given: str | None, known: Collection[str]) -> str:
    """By its label, or as the leaderboard shortens that."""
    if given is None and len(labels := list(known)) > 1:
        raise UserError(
            f"There are several configs, so --config is needed: {listed(map(repr, labels), 20)}.",
            "`carbonbench recommend` says which to deploy.",
        )
    as_shown = [label for label in known if given not in known and brief(label) == given]
    return chosen_name("config", as_shown[0] if len(as_shown) == 1 else given, list(known))


def _completed(given: str | None, runs: Mapping[str, Run]) -> str | None:
    """The label that `given` stands for, if the knobs that it leaves out are at their defaults."""
    if given is None or given in runs:
        return given
    asked, fitting = set(given.split(", ")), []
    for label, run in runs.items():
        knobs = inspect_method(run.cell.setup.method).cls.Knobs
        fields = knobs.model_fields.items() if knobs else ()
        usual = {name for name, field in fields if run.knobs.get(name) == field.default}
        for parts in (set(label.split(", ")), set(brief(label).split(", "))):
            if asked <= parts and {part.partition("=")[0] for part in parts - asked} <= usual:
                fitting.append(label)
    return fitting[0] if len(set(fitting)) == 1 else given


def _on_dev(score: ScoreMember, results: ResultsFolder) -> tuple[float, float] | None:
    if not results.has(LOG):
        return None
    rows = results.log_rows(["shift_score"], method=score.name, config=score.config, split="dev")
    scores = [row["shift_score"] for row in rows if row["shift_score"] is not None]
    return (min(scores), max(scores)) if scores else None


def _check_task(plan: Plan, task: str) -> None:
    if plan.tasks[task].pool.dataset is None:
        cause = f"The task '{task}' is simulated, so there are no rows to fit on."
        raise UserError(cause, "Export from a task with a data set.")
    if not FAMILIES[family := plan.tasks[task].family].classifies:
        cause = f"Only classifiers can be exported, and the task '{task}' is {family}."
        raise UserError(cause, "Choose a classification task.")


def _check_method(run: Run) -> None:
    cls = inspect_method(run.cell.setup.method).cls
    if issubclass(cls, ScoreJob):
        raise UserError(f"'{run.method}' scores a shift, and predicts nothing.", "Choose another.")
    if "independent" not in (tracks := cls.tracks(run.knobs)):
        raise UserError(
            f"'{run.method}' runs only on the {listed(sorted(tracks))} track, and an export fits "
            "all rows at once, in one place.",
            "Export the ordinary method that it is built on.",
        )


def measured(choice: ChosenConfig, results: ResultsFolder) -> Measured | None:
    """None unless the results are those of this very plan, which an unfinished run's are not."""
    if not (results.has(JOBS) and "points" in tables_in(results.path)):
        return None
    if not {job.key for job in results.jobs()} >= {run.cell.key for run in choice.runs}:
        return None
    names = choice.task, choice.method, choice.config
    points = read_table(results.path, "points").itertuples()
    point = next((own for own in points if (own.task, own.method, own.config) == names), None)
    if point is None or math.isnan(point.utility):
        return None
    logged = results.log_rows(["n_queries"], task=choice.task, split="test")
    counts = (results.manifest.episodes_of(run.task, run.method, run.config) for run in choice.runs)
    lo, hi = (end if math.isfinite(end) else None for end in (point.utility_lo, point.utility_hi))
    task = results.manifest.tasks[choice.task]
    return Measured(
        episodes=min(own["test"] for own in counts),
        failures=point.failures,
        shape=task.description,
        utility=task.utility,
        value=point.utility,
        lo=lo,
        hi=hi,
        confidence=results.manifest.analysis.confidence,
        queries=round(fmean(row["n_queries"] for row in logged)),
    )
