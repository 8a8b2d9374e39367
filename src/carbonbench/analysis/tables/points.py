"""The rows of the tables of configs: their means, and their dominance."""

import json
from collections.abc import Iterator, Sequence

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.ranking import having, sweep_of
from carbonbench.analysis.reading.columns import is_energy
from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.analysis.tables.rows import Row, Tables, mean_columns
from carbonbench.metering.costs import COSTS
from carbonbench.stats.frontier import on_frontier, standings
from carbonbench.stats.rules import weakest
from carbonbench.stats.settings import Analysis

ACROSS_METHODS = "all"


def point_rows(study: AnalysedLog) -> Iterator[Row]:
    return (row for panel in study.panels for row in _points(panel, study))


def _points(panel: Panel, study: AnalysedLog) -> Iterator[Row]:
    analysis, logged, carbon = study.analysis, study.log.costs, study.manifest.carbon
    entries = {entry.key: entry for entry in panel.entries}
    pareto: dict[ConfigResult, bool] = {}
    for own in panel.by_method().values():
        sweep = sweep_of(own, _cost_vector(own, analysis))
        pareto.update(zip(own, on_frontier(sweep.costs, sweep.utilities), strict=True))
    best = study.rankings.rankers[panel].contenders(study.plan.cost)
    for (method, config), failures in panel.failures.items():
        entry = entries.get((method, config))
        means = entry.costs if entry else {}
        row: Row = {"task": panel.task, "method": method, "config": config}
        row["n"] = entry.utility.size if entry else len(panel.episodes)
        row |= {"failures": failures, "excluded": panel.excluded}
        row |= mean_columns("utility", entry.utility if entry else None, analysis)
        row["pareto"] = bool(entry and pareto[entry])
        row["possibly_best"] = entry in best.entries
        row["max_loss"] = best.loss if entry and entry is best.cheapest else None
        row["episodes"] = panel.ran[method, config]
        row["metered_episodes"] = panel.metered[method, config]
        for cost in (*logged, *analysis.weighted_costs):
            row |= mean_columns(cost, means.get(cost), analysis)
        row["guarantee"] = entry and entry.utility.guarantee
        row |= {f"{cost}_guarantee": mean.guarantee for cost, mean in means.items()}
        if any(map(is_energy, logged)):
            row["energy_source"] = study.plan.energy_source
        if "co2_g" in logged:
            row |= {"intensity_g_per_kwh": carbon.intensity_g_per_kwh, "pue": carbon.pue}
        if entry:
            row |= {**entry.parts, "knobs": json.dumps(entry.knobs, sort_keys=True)}
        yield row


def stratum_point_rows(panel: Panel, study: AnalysedLog, **labels: str) -> Iterator[Row]:
    plan, analysis = study.plan, study.analysis
    for entry in panel.entries:
        row: Row = {**labels, "method": entry.method, "config": entry.config}
        row |= {"n": entry.utility.size, **mean_columns("utility", entry.utility, analysis)}
        for axis in plan.axes:
            row |= mean_columns(axis.cost, entry.costs.get(axis.cost), analysis)
        means = [entry.costs[axis.cost] for axis in plan.axes if axis.cost in entry.costs]
        yield row | {"guarantee": weakest(mean.guarantee for mean in [entry.utility, *means])}


def frontier_tables(study: AnalysedLog) -> Tables:
    """The configs on each frontier, and those off it with a config that dominates them."""
    members, dominated, plan, analysis = [], [], study.plan, study.analysis
    for panel, scope, entries in _scopes(study.panels):
        singles = [(axis.cost,) for axis in plan.axes if axis.cost != "co2_g"]
        for costs in dict.fromkeys([*singles, _cost_vector(entries, analysis)]):
            own = having(entries, costs) if costs else []
            sweep = sweep_of(own, costs)
            for entry, standing in zip(own, standings(sweep, analysis.error_rate), strict=True):
                row: Row = {"task": panel.task, "costs": "+".join(costs), "scope": scope}
                row |= {"method": entry.method, "config": entry.config}
                sure = {"certified": standing.certified, "guarantee": sweep.guarantee}
                if standing.dominated_by is None:
                    members.append(row | sure)
                else:
                    by = own[standing.dominated_by]
                    dominated.append(row | {"by_method": by.method, "by_config": by.config} | sure)
    return {"frontiers": members, "dominance": dominated}


def _scopes(panels: Sequence[Panel]) -> Iterator[tuple[Panel, str, list[ConfigResult]]]:
    for panel in panels:
        yield panel, ACROSS_METHODS, [entry for entry in panel.entries if not entry.reference]
        yield from ((panel, method, own) for method, own in panel.by_method().items())


def _cost_vector(entries: Sequence[ConfigResult], analysis: Analysis) -> tuple[str, ...]:
    """The costs that all these configs have, less those that restate another."""
    shared = [
        cost
        for cost in (entries[0].costs if entries else ())
        if cost != "co2_g" and cost not in analysis.weighted_costs
        if all(cost in entry.costs for entry in entries)
    ]
    primary = [c for c in shared if c not in COSTS or COSTS[c].dominance or c in analysis.costs]
    return tuple(primary or shared)
