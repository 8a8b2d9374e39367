"""The config that is to be exported, and what its study measured for it."""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic import ValidationError

from carbonbench.analysis.tables.files import read_table, table_paths
from carbonbench.analysis.wording import brief
from carbonbench.audit.episode_view import chosen_name
from carbonbench.core.errors import UserError, listed, located
from carbonbench.deploy.manifest import Measured
from carbonbench.harness.merging.merge import LOG
from carbonbench.methods.registry import inspect_method
from carbonbench.methods.score_jobs import ScoreJob
from carbonbench.policy.frozen import FOLDER, FrozenGate
from carbonbench.policy.settings import is_score_entry
from carbonbench.results import records
from carbonbench.results.manifest import Manifest
from carbonbench.study.plan import WORKFLOW_FOLDER, Plan, Run


@dataclass(frozen=True)
class Choice:
    plan: Plan
    task: str
    method: str
    config: str
    runs: list[Run]  # the config's own, or those of a gate's score and actions
    gate: FrozenGate | None = None
    dev_scores: tuple[float, float] | None = None  # the least and the most that a gate saw


def frozen_plan(folder: Path) -> Plan:
    with suppress(ValidationError):
        if plan := Plan.frozen(folder):
            return plan
    Manifest.read(folder)  # which says so, if this is no results folder at all
    raise UserError(
        f"An export needs the study's plan, in {WORKFLOW_FOLDER}/. That is missing here, as after "
        "`analyze`, or damaged, or of another version.",
        "Copy the folder with its hidden files, or run the study again, which keeps finished work.",
        folder,
    )


def choose(
    plan: Plan, folder: Path, method: str | None, config: str | None, task: str | None
) -> Choice:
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
            members = [(m.name, m.config) for m in (gate.score, *gate.actions) if m]
            runs = [on_task[member] for member in members if member in on_task]
            config = _config(config, gate.rules)
            return Choice(plan, task, method, config, runs, gate, _dev_scores(gate, folder))
        own = {label: run for (name, label), run in on_task.items() if name == method}
        config = _config(_completed(config, own), own)
        _check_method(on_task[method, config])
        return Choice(plan, task, method, config, [on_task[method, config]])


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


def _dev_scores(gate: FrozenGate, folder: Path) -> tuple[float, float] | None:
    if not (gate.score and (folder / LOG).exists()):
        return None
    with _reading_results(folder):
        rows = records.read_rows(folder / LOG, ["shift_score"], method=gate.score.name, split="dev")
    scores = [row["shift_score"] for row in rows if row["shift_score"] is not None]
    return (min(scores), max(scores)) if scores else None


def _check_task(plan: Plan, task: str) -> None:
    if plan.tasks[task].pool.dataset is None:
        cause = f"The task '{task}' is simulated, so there are no rows to fit on."
        raise UserError(cause, "Export from a task with a data set.")
    if (family := plan.tasks[task].family) != "classification":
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


def measured(choice: Choice, folder: Path) -> Measured | None:
    """None unless the results are those of this very plan, which an unfinished run's are not."""
    with _reading_results(folder):
        return _measured(choice, folder)


def _measured(choice: Choice, folder: Path) -> Measured | None:
    if not all(path.exists() for path in (folder / records.JOBS, table_paths(folder, "points")[0])):
        return None
    merged = {json.loads(line)["key"] for line in (folder / records.JOBS).read_text().splitlines()}
    header, *rows = read_table(folder, "points")
    names = [choice.task, choice.method, choice.config]
    point = next((dict(zip(header, row, strict=True)) for row in rows if row[:3] == names), None)
    if not (point and point["utility"] and merged >= {run.cell.key for run in choice.runs}):
        return None
    manifest = Manifest.read(folder)
    logged = records.read_rows(
        folder / LOG, ["episode", "n_queries"], task=choice.task, split="test"
    )
    lo, hi = (_number(point[f"utility_{end}"]) for end in ("lo", "hi"))
    return Measured(
        episodes=len({row["episode"] for row in logged}),
        failures=int(point["failures"]),
        shape=manifest.tasks[choice.task].description,
        utility=manifest.tasks[choice.task].utility,
        value=float(point["utility"]),
        lo=lo,
        hi=hi,
        confidence=manifest.analysis.confidence,
        queries=round(fmean(row["n_queries"] for row in logged)),
    )


@contextmanager
def _reading_results(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError):
        fix = "Copy them again, or run the study again, which reruns no model."
        raise UserError("The study's results are damaged.", fix, folder) from None


def _number(cell: str) -> float | None:
    return float(cell) if cell and math.isfinite(float(cell)) else None
