"""The rows of the tables on costs themselves: what is paid once, and how well it repeats."""

import math
from collections.abc import Iterator
from itertools import product

import pandas as pd

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.reading.columns import CONFIG
from carbonbench.analysis.reading.panels import ConfigResult
from carbonbench.analysis.reading.proxy_cost import weight_table
from carbonbench.analysis.tables.rows import Row
from carbonbench.results.columns import METERED
from carbonbench.stats.repeats import spreads

_ONCE = ("startup", "offline")


def one_off_rows(study: AnalysedLog) -> Iterator[Row]:
    for panel, cost in product(study.panels, study.log.costs):
        once = {entry: _paid_once(entry, cost) for entry in panel.entries if cost in entry.costs}
        known = {entry: paid for entry, paid in once.items() if paid is not None}
        if not any(known.values()):
            continue
        each = {entry: entry.costs[cost].value for entry in known}
        for entry, paid in known.items():
            # Of the configs that are cheaper at first and dearer later, the last to be overtaken.
            overtaken = {
                rival: (paid - known[rival]) / (each[rival] - each[entry])
                for rival in known
                if known[rival] < paid and each[rival] > each[entry]
            }
            rival = max(overtaken, key=overtaken.__getitem__, default=None)
            yield {
                **{"task": panel.task, "method": entry.method, "config": entry.config},
                **{"cost": cost, **{part: entry.parts.get(f"{cost}_{part}") for part in _ONCE}},
                "per_episode": each[entry],
                "worth_episodes": paid / each[entry] if each[entry] > 0 else None,
                "pays_off_after": rival and math.ceil(overtaken[rival]),
                "against_method": rival and rival.method,
                "against_config": rival and rival.config,
            }


def _paid_once(entry: ConfigResult, cost: str) -> float | None:
    parts = [entry.parts[name] for part in _ONCE if (name := f"{cost}_{part}") in entry.parts]
    return sum(parts) if parts and not math.isnan(sum(parts)) else None


def repeat_rows(study: AnalysedLog) -> Iterator[Row]:
    frame, plan = study.log.frame, study.plan
    if "seed" not in frame or frame["repeat"].nunique() < 2:
        return
    quantities = dict.fromkeys(["utility", *(axis.cost for axis in plan.axes), "seconds"])
    finished = frame[(frame["status"] == "ok") & (frame["split"] == "test")]
    for (task, _, method, config), rows in finished.groupby(CONFIG, sort=False):
        where = {"task": task, "method": method, "config": config}
        for quantity in (quantity for quantity in quantities if quantity in rows):
            own = rows if quantity == "utility" else rows[rows[METERED]]
            own = own[own["episode"].duplicated(keep=False)]
            if len(own) and own[quantity].notna().all():
                yield where | _spread(own, quantity)


def _spread(rows: pd.DataFrame, quantity: str) -> Row:
    episodes, seeds = (pd.factorize(rows[column])[0] for column in ("episode", "seed"))
    same_outputs = None
    if "output_hash" in rows and rows.duplicated(["episode", "seed"]).any():
        same_outputs = bool(rows["output_hash"].groupby([episodes, seeds]).nunique().max() == 1)
    found = spreads(rows[quantity].to_numpy(float), episodes, seeds)
    return {
        **{"quantity": quantity, "episodes": int(episodes.max()) + 1, "runs": len(rows)},
        "mean": float(rows[quantity].mean()),
        **{f"{source}_sd": sd for source, sd in found._asdict().items()},
        "same_seed_same_outputs": same_outputs,
    }


def proxy_weights(study: AnalysedLog) -> tuple[list[Row], list[str]]:
    """With cautions."""
    log = study.logged
    return weight_table(log.frame, study.analysis.proxy or log.proxy) if log.proxy else ([], [])
