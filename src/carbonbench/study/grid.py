"""A `grid`, expanded into a method's configs or into tasks, each with a readable name."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from pydantic import RootModel

from carbonbench.backbones.hosted.settings import label_of
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, located
from carbonbench.methods.common.knobs import BACKBONE
from carbonbench.study.kept_files import is_kept
from carbonbench.study.settings import MethodEntry, Values
from carbonbench.study.task import Task

MAX_CONFIGS = 10_000
MAX_TASKS = 1000
# The keys that may be written as one value, in place of a map.
_AS_MAP = {
    "dataset": lambda given: {"path": given},
    "source": lambda given: {"path": given},
    "split": lambda _: {"official": True},
    "rotate": lambda given: {"angle": given},
}


@dataclass(frozen=True)
class GridPoint:
    label: str
    knobs: dict[str, Any]
    block: int  # which map of the grid it came from


def expand(entry: MethodEntry) -> list[GridPoint]:
    fixed = entry.model_extra or {}
    size = sum(math.prod(map(len, block.values())) for block in entry.grid)
    if size > MAX_CONFIGS:
        raise UserError(
            f"The grid has {size:,} configs, over the limit of {MAX_CONFIGS:,}.",
            "Sweep fewer values, or list the combinations that matter as separate maps.",
        )
    for knob in fixed:
        if any(knob in block for block in entry.grid):
            raise UserError(
                f"The knob '{knob}' is both fixed and in the grid.", "Keep one of them."
            )
    backbones = {str(_named(one)) for block in entry.grid for one in block.get(BACKBONE, [])}
    tails = Counter(_tail(name) for name in backbones)
    short = {name: _tail(name) for name in backbones if tails[_tail(name)] == 1}
    kept = {str(one) for block in entry.grid for own in block.values() for one in own}
    kept = set(filter(is_kept, kept))
    files = Counter(map(_tail, kept))
    plain = {name: _tail(name) for name in kept if files[_tail(name)] == 1}
    points = []
    for number, block in enumerate(entry.grid):
        for values in product(*block.values()):
            swept = dict(zip(block, values, strict=True))
            shown = {knob: plain.get(str(value), value) for knob, value in swept.items()}
            if BACKBONE in swept:
                name = _named(swept[BACKBONE])
                shown[BACKBONE] = short.get(str(name), name)
            label = ", ".join(f"{knob}={_shown(value)}" for knob, value in shown.items())
            points.append(GridPoint(label or "default", {**fixed, **swept}, number))
    return points


def _named(backbone: Any) -> Any:
    return label_of(backbone) if isinstance(backbone, dict) else backbone


def _tail(name: str) -> str:
    """Of each part, where the backbone joins two."""
    return " + ".join(part.rstrip("/").rpartition("/")[2] for part in name.split(" + "))


def _shown(value: Any) -> str:
    """Text stands bare, unless it could then be taken for another value."""
    if isinstance(value, str) and value and not set(value) & set(",="):
        try:
            json.loads(value)
        except ValueError:
            return value
    return json.dumps(value, ensure_ascii=False)


class _Grid(RootModel[dict[str, Values]]):
    """By key, with dots between its levels."""


def expand_task(name: str, written: Any, file: ConfigFile) -> dict[str, Any]:
    """The tasks of a grid have names such as `birds:shift.blur=1`."""
    if not (isinstance(written, Mapping) and written.get("grid")):
        return {name: written}
    grid = file.validate(_Grid, written["grid"], "tasks", name, "grid").root
    with located(file.place("tasks", name, "grid")):
        if (size := math.prod(map(len, grid.values()))) > MAX_TASKS:
            cause = f"The grid has {size:,} tasks, over the limit of {MAX_TASKS:,}."
            raise UserError(cause, "Sweep fewer values.")
    shifts = {key.split(".")[1] for key in grid if key.startswith("shift.")}
    place, tasks = partial(_place_in_grid, file, name, grid), {}
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        settings = {key: value for key, value in written.items() if key != "grid"}
        for key, value in point.items():
            with located(file.place("tasks", name, "grid", key)):
                settings = _with(settings, key.split("."), value)
        member = file.validate(Task, settings, place=place)
        if len(shifts) == 1 and member.severity is None:
            swept = member.shift.severities.get(next(iter(shifts)), 0.0)
            member = member.model_copy(update={"severity": swept})
        tasks[f"{name}:{','.join(f'{k}={_compact(v)}' for k, v in point.items())}"] = member
    return tasks


def task_place(file: ConfigFile, name: str) -> str:
    """Where a task was written, by itself or as one of a grid."""
    written = file.data.get("tasks") or {}
    grid = next((key for key in written if name.startswith(f"{key}:")), name)
    return file.place("tasks", name if name in written else grid)


def _with(settings: Mapping[str, Any], steps: list[str], value: Any) -> dict[str, Any]:
    step, *rest = steps
    inner = settings.get(step)
    if rest and inner is not None and not isinstance(inner, Mapping) and step in _AS_MAP:
        inner = _AS_MAP[step](inner)
    if step == "grid":
        raise UserError("A grid cannot sweep a grid.", "Remove this key.")
    if inner is not None and not (rest and isinstance(inner, Mapping)):
        raise UserError(f"The key '{step}' is both fixed and in the grid.", "Keep one of them.")
    return {**settings, step: _with(inner or {}, rest, value) if rest else value}


def _place_in_grid(file: ConfigFile, name: str, grid: Mapping[str, Any], *location: Any) -> str:
    wrong = [str(step) for step in location]
    for key in grid:
        if wrong and all(a == b for a, b in zip(key.split("."), wrong, strict=False)):
            return file.place("tasks", name, "grid", key)
    return file.place("tasks", name, *location)


def _compact(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
