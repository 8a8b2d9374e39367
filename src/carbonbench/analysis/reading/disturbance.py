"""How far the machine's state may have moved a time or an energy. No more episodes cure that."""

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.columns import DOUBTFUL_IDLE, UNDISTURBED, is_energy, is_timed
from carbonbench.metering.flags import BUSY_HOST, BUSY_IDLE, FOREIGN_PROCESS, SLOW_MACHINE
from carbonbench.results.columns import METERED, PROBE
from carbonbench.stats.settings import Analysis

_NET = ("joules", "joules_gpu", "joules_host")


def undisturbed(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """The factors that would take each row's time, and its energy, to a quiet and usual machine.

    Within one run jobs are interleaved, so the ordinary changes of pace favour no config.
    """
    if not {PROBE, "flags", "run"} <= set(frame) or frame[PROBE].dtype.kind != "f":
        return {}
    slow, foreign, busy, doubtful = (
        frame["flags"].astype("str").str.contains(flag, regex=False, na=False)
        for flag in (SLOW_MACHINE, FOREIGN_PROCESS, BUSY_HOST, BUSY_IDLE)
    )
    tasks = frame.groupby("task")
    runs = frame["run"].where(frame[METERED]).groupby(frame["task"]).transform("nunique")
    pace = (tasks[PROBE].transform("median") / frame[PROBE]).where(frame[PROBE] > 0, 1.0)
    # A sensor cannot tell a neighbour's share, which may be nearly all.
    time = pace.where(slow | (runs > 1), 1.0).mask(foreign, 0.0)
    factors = dict(zip(UNDISTURBED, (time, time.mask(busy, 0.0)), strict=True))
    return factors | {DOUBTFUL_IDLE: doubtful}


def moves_of(frame: pd.DataFrame, cost: str, analysis: Analysis) -> np.ndarray:
    """[rows, 2]: what the cost may change by, for its job's disturbance and for calibration's."""
    column = UNDISTURBED[is_energy(cost)]
    if column not in frame or not is_timed(cost, analysis) or cost == "peak_memory_bytes":
        return np.zeros((len(frame), 2))
    idle = np.zeros(len(frame))
    if cost in _NET and {"joules", "joules_gross"} <= set(frame):
        idle = (frame["joules_gross"] - frame["joules"]).where(frame[DOUBTFUL_IDLE], 0.0).to_numpy()
    return np.nan_to_num(np.column_stack([frame[cost] * (frame[column] - 1), idle]))


def leeway(moves: np.ndarray) -> tuple[float, float]:
    """For `Rule.leeway`, from `moves_of` with episodes along its first axis."""
    means = np.append(moves.mean(axis=0), 0.0)
    return float(means.min()), float(means.max())
