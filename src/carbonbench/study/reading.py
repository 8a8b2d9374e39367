"""A study's file, read and checked for names that refer to nothing."""

from collections.abc import Mapping
from typing import Any

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.metering.costs import COSTS
from carbonbench.stats.settings import PROXY
from carbonbench.study.settings import Study
from carbonbench.study.task_grid import expand_task, task_place


def read_study(file: ConfigFile, overrides: Mapping[str, Any] | None = None) -> Study:
    given = {"name": file.path.stem if file.path else "study", **file.data, **(overrides or {})}
    study = _with_grids_expanded(given, file)
    for task in study.tasks:
        if not any(task in (entry.tasks or [task]) for entry in study.methods.values()):
            fix = "Add it to a method's `tasks`, or remove it."
            raise UserError("No method runs on this task.", fix, task_place(file, task))
    lacking = [name for name, task in study.tasks.items() if not task.dev_episodes]
    if lacking and (on_dev := study.analysis.dev_references()):
        raise UserError(
            f"This chooses on dev, but there are no dev episodes for {listed(lacking)}.",
            "Give each task `dev_episodes`, or remove the setting.",
            file.place("analysis", *on_dev[0]),
        )
    for location, cost in study.analysis.cost_references():
        if cost not in (*COSTS, PROXY):
            place = file.place("analysis", *location)
            raise UserError(f"Unknown cost '{cost}'.", suggest(cost, [*COSTS, PROXY]), place)
    analysis = study.analysis.with_proxy_for(gate.cost for gate in study.gates.values())
    if analysis.proxy and analysis.proxy.fit and len(lacking) == len(study.tasks):
        raise UserError(
            "The proxy's weights are fitted on dev, but no task has dev episodes.",
            "Give the tasks `dev_episodes`, or declare the weights.",
            file.place("analysis", PROXY, "fit"),
        )
    return study.model_copy(update={"analysis": analysis})


def _with_grids_expanded(given: dict[str, Any], file: ConfigFile) -> Study:
    """A method's `tasks` may name a grid as a whole, or one of its tasks."""
    if not isinstance(written := given.get("tasks"), Mapping):
        return file.validate(Study, given)
    grids = {name: expand_task(name, task, file) for name, task in written.items()}
    tasks: dict[str, Any] = {}
    for grid in grids.values():
        for name in grid.keys() & tasks.keys():
            cause = f"Two tasks are called '{name}'."
            raise UserError(cause, "Rename one.", task_place(file, name))
        tasks.update(grid)
    study = file.validate(Study, {**given, "tasks": tasks})
    members = {name: [name] for name in tasks} | {name: list(grid) for name, grid in grids.items()}
    methods = dict(study.methods)
    for method, entry in study.methods.items():
        for name in entry.tasks or []:
            if name not in members:
                place = file.place("methods", method, "tasks")
                raise UserError(f"Unknown task '{name}'.", suggest(name, members), place)
        if entry.tasks:
            named = dict.fromkeys(task for name in entry.tasks for task in members[name])
            methods[method] = entry.model_copy(update={"tasks": list(named)})
    return study.model_copy(update={"methods": methods})
