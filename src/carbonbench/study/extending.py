"""`extends`: a study's file laid over a suite's, or over another study's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, suggest
from carbonbench.core.files import SHIPPED, user_path

# Each with the hash of its settings. A released suite never changes: add the next one.
SUITES = {"suite/v1": "bcc31a14909cae7c26030495"}
# The sections whose entries `false` removes.
_OF_ENTRIES = ("tasks", "methods", "memories", "gates")


def suite_path(name: str) -> Path:
    return SHIPPED / f"{name}.yaml"


def read_config(path: Path, _extended_by: tuple[Path, ...] = ()) -> ConfigFile:
    """With all that it extends. A suite's name stands for its file."""
    file = ConfigFile.read(suite_path(name) if (name := path.as_posix()) in SUITES else path)
    if "extends" not in file.data:
        return file
    chain = (*_extended_by, file.path.resolve())
    base = read_config(_base_path(file, chain), chain)
    return replace(file, data=_laid_over(file, base), base=base)


def _base_path(file: ConfigFile, chain: tuple[Path, ...]) -> Path:
    written, place = file.data["extends"], file.place("extends")
    if not (written and isinstance(written, str)):
        raise UserError("This names no suite or file.", "Write `extends: suite/v1`.", place)
    path = suite_path(written) if written in SUITES else user_path(written)
    if not path.is_file():
        fix = f"{suggest(written, SUITES)} A file's path starts from the working directory."
        raise UserError(f"There is no suite or file '{written}'.", fix, place)
    if path.resolve() in chain:
        raise UserError(f"'{written}' would extend itself.", "Remove one `extends`.", place)
    return path


def _laid_over(file: ConfigFile, base: ConfigFile) -> dict[str, Any]:
    inherited = {key: value for key, value in base.data.items() if key != "name"}
    data = _merged(inherited, {key: v for key, v in file.data.items() if key != "extends"})
    for section in _OF_ENTRIES:
        if isinstance(entries := data.get(section), dict):
            for name in [name for name, entry in entries.items() if entry is False]:
                if name not in (known := base.data.get(section) or {}):
                    cause = f"There is no '{name}' to remove from {base.path.name}."
                    raise UserError(cause, suggest(name, known), file.place(section, name))
            data[section] = {name: entry for name, entry in entries.items() if entry is not False}
    if isinstance(data.get("methods"), dict) and isinstance(data.get("tasks"), dict):
        removed = set(base.data.get("tasks") or {}) - set(data["tasks"])
        data["methods"] = _without_tasks(data["methods"], removed)
    return data


def _merged(under: Any, over: Any) -> Any:
    """Maps merge key by key. All else is replaced, and so is a grid, which is one product."""
    if not (isinstance(under, dict) and isinstance(over, dict | None)):
        return over
    return under | {
        key: value if key == "grid" else _merged(under.get(key), value)
        for key, value in (over or {}).items()
    }


def _without_tasks(methods: dict[str, Any], removed: set[str]) -> dict[str, Any]:
    """A method goes with the last of its tasks."""
    kept = {}
    for name, entry in methods.items():
        if not (isinstance(entry, dict) and (tasks := entry.get("tasks"))):
            kept[name] = entry
            continue
        named = tasks if isinstance(tasks, list) else [tasks]
        # One task of a grid is named `grid:key=value`.
        left = [task for task in named if not removed & {str(task), str(task).partition(":")[0]}]
        if left:
            kept[name] = entry | {"tasks": left}
    return kept
