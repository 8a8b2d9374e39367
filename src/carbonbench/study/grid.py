"""A method entry's grid, expanded into configs with readable labels."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import Any

from carbonbench.backbones.hosted.settings import label_of
from carbonbench.core.errors import UserError
from carbonbench.methods.common.knobs import BACKBONE
from carbonbench.study.settings import MethodEntry

MAX_CONFIGS = 10_000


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
    points = []
    for number, block in enumerate(entry.grid):
        for values in product(*block.values()):
            swept = dict(zip(block, values, strict=True))
            shown = dict(swept)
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
