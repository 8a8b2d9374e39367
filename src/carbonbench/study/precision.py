"""How wide a plan's intervals will be, from the bounds of utility and from a pilot."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from carbonbench.policy.settings import is_score_entry
from carbonbench.stats import planning
from carbonbench.study.plan import Plan


@dataclass(frozen=True)
class Precision:
    task: str
    episodes: int
    pilot: bool  # whether cached shards gave the spread, or the worst case did
    half_width: float  # of one mean utility
    score_half_width: float  # of the utilities behind a score of the largest grid
    episodes_for_half_width: int
    episodes_for_gap: int


def expected_precision(
    plan: Plan, pilots: Mapping[str, pd.DataFrame], half_width: float, gap: float
) -> list[Precision]:
    """A task's pilot has a column of utilities for each (method, config)."""
    analysis, expectations = plan.study.analysis, []
    for name, task in plan.study.tasks.items():
        methods = (r.method for r in plan.runs if (r.task, r.split, r.repeat) == (name, "test", 0))
        grids = Counter(method for method in methods if not is_score_entry(method))
        ranked = [method for method in grids if plan.study.methods[method].role != "reference"]
        grid, spread, gap_sd = max(grids.values()), planning.WIDEST, None
        size = plan.tasks[name].round_size  # the episodes in one statistical unit
        units = task.episodes // size
        if (pilot := pilots.get(name)) is not None:
            spread = planning.Spread.of(pilot[pilot.std().idxmax()].dropna())
            gap_sd = _gap_sd(pilot, ranked)
        expectations.append(
            Precision(
                task=name,
                episodes=task.episodes,
                pilot=pilot is not None,
                half_width=planning.half_width(units, analysis, spread),
                score_half_width=planning.half_width(units, analysis, spread, grid),
                episodes_for_half_width=size
                * planning.episodes_for_half_width(half_width, analysis, spread),
                episodes_for_gap=size
                * planning.episodes_for_gap(
                    gap, analysis, gap_sd, (grid, grid), max(len(ranked), 2)
                ),
            )
        )
    return expectations


def _gap_sd(pilot: pd.DataFrame, ranked: list[str]) -> float:
    """Between the two best methods, each at its best. One method's configs are far more alike."""
    keys = [key for key in pilot.mean().sort_values(ascending=False).index if key[0] in ranked]
    rivals = [key for key in keys[1:] if len(ranked) == 1 or key[0] != keys[0][0]]
    if rivals and len(gaps := (pilot[keys[0]] - pilot[rivals[0]]).dropna()) > 1:
        return planning.Spread.of(gaps).sd
    return math.sqrt(2) * float(pilot.std().max())  # as if a rival were independent of it
