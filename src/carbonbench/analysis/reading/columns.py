"""What each column of a log is."""

import re

import pandas as pd

from carbonbench.metering.costs import COSTS, NOTES, PHASES
from carbonbench.results.columns import HALVES, METERED, PROBE
from carbonbench.stats.settings import PROXY, Analysis, CostSettings

REQUIRED = ("method", "episode", "utility")
CONFIG = ["task", "split", "method", "config"]
STRATA = ("regime", "domain", "severity")
POSITION = "position"  # in a continual block, which the column `round` names
LABELS = (
    *CONFIG,
    *STRATA,
    *("episode", "repeat", "shard", "status", "knobs", "backbone", "energy_block"),
    *("round", POSITION, "episode_shape", "head_shape"),
    *("track", "episode_hash", "run", "energy_source", "tokenizer"),
    *("energy_source_gpu", "energy_source_host"),
)
# Numbers that the proxy cost and gates read.
NOTED = (*NOTES.values(), *HALVES, "n_support")
# Derived on reading, by `disturbance.undisturbed`.
UNDISTURBED = ("undisturbed_time", "undisturbed_energy")
DOUBTFUL_IDLE = "doubtful_idle"
# Neither labels nor costs.
UNUSED = (
    *("seed", "n_queries", "output_hash", "error", "node", "started", "timestamp"),
    *("job", "flags", "flop_estimator", METERED, PROBE, *UNDISTURBED, DOUBTFUL_IDLE, *NOTED),
)
# Other tools' ids, shapes, answers and measures of quality: costs only if the config says so.
NO_COST = re.compile(
    r"(?!.*[^a-z]per[^a-z])(.*[^a-z])?(id|idx|index|seed|fold|(few)?shot|way|label|target|answer|prediction|"
    r"correct|acc|accuracy|f1|score|reward|loss|logprob|loglikelihood)s?",
    re.IGNORECASE,
)
IF_NO_COST = "If a column is no cost, list those that are under `analysis.costs` in a --config."
# Columns of the tables that have one for each cost, which a cost cannot share its name with.
TAKEN = (
    *("n", "failures", "excluded", "pareto", "guarantee", "utility_lo", "utility_hi"),
    *("episodes", "metered_episodes", "possibly_best", "max_loss"),
    *("by", "level", "stratum", "weight", "within_budget", "intensity_g_per_kwh", "pue"),
)
# `<cost>_<part>` belongs to that cost.
PARTS = (*PHASES, "startup", "offline")
SPLITS = ("test", "dev", "diagnostic")
STATUSES = ("ok", "error", "timeout", "oom", "invalid")


def named_costs(analysis: Analysis) -> list[str]:
    return list(dict.fromkeys(cost for _, cost in analysis.cost_references()))


def may_be_cost(column: str, columns: list[str], analysis: Analysis) -> bool:
    """A column of unknown name counts only in another tool's log with no `costs` declared."""
    if column in (*LABELS, *UNUSED, *TAKEN, "utility", "") or column in analysis.weighted_costs:
        return False
    if column in (*COSTS, PROXY) or column in named_costs(analysis):
        return True
    base, _, part = column.rpartition("_")
    is_part = base in columns and part in (*PARTS, "lo", "hi", "guarantee")
    own_log = {"episode_hash", "output_hash"} <= set(columns)
    return not (analysis.costs or is_part or own_log or NO_COST.fullmatch(column))


def cost_columns(frame: pd.DataFrame, analysis: Analysis) -> list[str]:
    """Built-in costs first, in the registry's order."""
    columns = list(frame.columns)
    found = [
        column
        for column in columns
        if may_be_cost(column, columns, analysis)
        and (frame[column].dtype.kind in "fiu" or frame[column].isna().all())
    ]
    return [cost for cost in COSTS if cost in found] + sorted(set(found) - set(COSTS))


def is_timed(cost: str, analysis: Analysis) -> bool:
    if cost in analysis.costs and (timed := analysis.costs[cost].timed) is not None:
        return timed
    if cost in analysis.weighted_costs:
        return any(is_timed(term, analysis) for term in analysis.weighted_costs[cost])
    return cost in COSTS and COSTS[cost].timed


def is_exact(cost: str, analysis: Analysis, rows: pd.DataFrame) -> pd.Series:
    """For each row. `params` is not exact where the ways vary, or a head's size does."""
    declared = analysis.costs[cost].exact if cost in analysis.costs else None
    if declared is None and cost == "params":
        return _of_fixed_shape(rows)
    return pd.Series(bool(declared), rows.index)


def may_be_exact(cost: str, analysis: Analysis, rows: pd.DataFrame) -> pd.Series:
    """Those that `is_exact` leaves out count as exact only where they are found not to vary."""
    if cost == PROXY and analysis.costs.get(cost, CostSettings()).exact is None:
        return _of_fixed_shape(rows)
    return is_exact(cost, analysis, rows)


def _of_fixed_shape(rows: pd.DataFrame) -> pd.Series:
    return ~rows.filter(["episode_shape", "head_shape"]).isin(["variable"]).any(axis=1)


def is_energy(cost: str) -> bool:
    return cost in ("co2_g", "energy_delay") or (cost in COSTS and COSTS[cost].unit == "J")
