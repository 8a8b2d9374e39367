"""A study's file, laid over what it `extends`, and checked for names that refer to nothing."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.files import SHIPPED, user_path
from carbonbench.metering.costs import COSTS
from carbonbench.stats.settings import PROXY
from carbonbench.study.grid import expand_task, task_place
from carbonbench.study.settings import Study

# Each with the hash of its settings. A released suite never changes: add the next one.
SUITES = {"suite/v1": "bcc31a14909cae7c26030495", "suite/v2": "c01b9a639c7fbe30df4e6537"}
# What a suite leaves unsaid, where the default has changed since its release.
_IMPLIED = {"suite/v1": {"protocol": {"metered": "all"}}}
# The sections whose entries `false` removes.
_OF_ENTRIES = ("tasks", "methods", "memories", "gates")


def read_study(file: ConfigFile, overrides: Mapping[str, Any] | None = None) -> Study:
    given = {"name": file.path.stem if file.path else "study", **file.data, **(overrides or {})}
    given = _merged(_IMPLIED.get(suite_of(file)[0] or "", {}), given)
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


def suite_path(name: str) -> Path:
    return SHIPPED / f"{name}.yaml"


def suite_of(file: ConfigFile) -> tuple[str | None, ConfigFile]:
    """The nearest suite among it and what it extends, by name. Else None, and the last file."""
    path = file.path and file.path.resolve()
    name = next((suite for suite in SUITES if suite_path(suite).resolve() == path), None)
    return suite_of(file.base) if file.base and not name else (name, file)


def study_file(path: Path) -> Path:
    """A suite's name stands for its file, and so does a shipped study's path outside a checkout."""
    if path.as_posix() in SUITES:
        return suite_path(path.as_posix())
    shipped = path.parts[:1] == ("config",) and not path.exists() and (SHIPPED / path).is_file()
    return SHIPPED / path if shipped else path


def read_config(
    given: Path | Mapping[str, Any],
    adopt: Callable[[ConfigFile], ConfigFile] = lambda file: file,
    _extended_by: tuple[Path, ...] = (),
) -> ConfigFile:
    """With all that it extends. `adopt` may change each file as it is read."""
    file = adopt(
        ConfigFile.of(given) if isinstance(given, Mapping) else ConfigFile.read(study_file(given))
    )
    if "extends" not in file.data:
        return file
    chain = (*_extended_by, file.path.resolve()) if file.path else ()
    base = read_config(_base_path(file, chain), adopt, chain)
    return replace(file, data=_laid_over(file, base), base=base)


def _base_path(file: ConfigFile, chain: tuple[Path, ...]) -> Path:
    written, place = file.data["extends"], file.place("extends")
    if not (written and isinstance(written, str)):
        raise UserError("This names no suite or file.", "Write `extends: suite/v2`.", place)
    path = study_file(user_path(written))
    if not path.is_file():
        fix = f"{suggest(written, SUITES)} A file's path starts from the working directory."
        raise UserError(f"There is no suite or file '{written}'.", fix, place)
    if path.resolve() in chain:
        raise UserError(f"'{written}' would extend itself.", "Remove one `extends`.", place)
    return path


def _laid_over(file: ConfigFile, base: ConfigFile) -> dict[str, Any]:
    own = {key: value for key, value in file.data.items() if key != "extends" and value is not None}
    inherited = {key: value for key, value in base.data.items() if key != "name"}
    for section in _OF_ENTRIES:
        if isinstance(entries := own.get(section), dict):
            known = _map(inherited.get(section))
            for name in (name for name in entries if entries[name] is False and name not in known):
                cause = f"There is no '{name}' to remove from {Path(base.place()).name}."
                raise UserError(cause, suggest(name, known), file.place(section, name))
            inherited[section] = {n: e for n, e in known.items() if entries.get(n) is not False}
            # A bare name, such as `lora:`, is an entry with no settings of its own.
            own[section] = {n: {} if e is None else e for n, e in entries.items() if e is not False}
    _drop_orphans(inherited, base.data, own)
    return _merged(inherited, own)


def _merged(under: Any, over: Any) -> Any:
    """Maps merge key by key. All else is replaced, and so is a grid, which is one product."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    swept = {key for block in _list(over.get("grid")) for key in _map(block)}
    merged = {key: value for key, value in under.items() if key not in swept}
    for key, value in over.items():
        if isinstance(merged.get(key), dict | list) and (value is None or value is False):
            del merged[key]
        else:
            merged[key] = value if key == "grid" else _merged(merged.get(key), value)
    return merged


def _drop_orphans(inherited: dict[str, Any], base: dict[str, Any], own: dict[str, Any]) -> None:
    """An inherited method goes with the last of its tasks, and an ablation with its method."""
    removed = _map(base.get("tasks")).keys() - _map(inherited.get("tasks")).keys()
    if methods := dict(_map(inherited.get("methods"))):
        inherited["methods"] = methods
    for name, entry in list(methods.items()):
        tasks = _list(_map(entry).get("tasks"))
        # One task of a grid is named `grid:key=value`.
        left = [task for task in tasks if not removed & {str(task), str(task).partition(":")[0]}]
        if left and left != tasks:
            methods[name] = entry | {"tasks": left}
        elif tasks and not left and name not in _map(own.get("methods")):
            del methods[name]
    if ablations := _list(_map(inherited.get("analysis")).get("ablations")):
        gone = [name for name in _map(base.get("methods")) if name not in methods]
        kept = [ablation for ablation in ablations if _map(ablation).get("method") not in gone]
        inherited["analysis"] = inherited["analysis"] | {"ablations": kept}


def _map(given: Any) -> dict[Any, Any]:
    """What has the wrong form is left for validation to name."""
    return given if isinstance(given, dict) else {}


def _list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given] if given else []
