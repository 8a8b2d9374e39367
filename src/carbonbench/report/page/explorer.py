"""What the page's explorer needs. Numbers come with their text, so that no script rounds one."""

import math
import sys
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from carbonbench.analysis.summary import Chart, ConfigLine, Overview, Point, Summary
from carbonbench.analysis.tables.registry import read_table
from carbonbench.analysis.tables.words import guarantee_name
from carbonbench.analysis.wording import (
    amount,
    brief,
    share,
    shortened,
    utility_name,
    utility_title,
    with_interval,
)
from carbonbench.report.figures.palette import MARKERS, MOST_BANDS, colour, marker
from carbonbench.report.figures.scales import Scale, cost_scale, utility_scale
from carbonbench.report.page.tables import rows_of

Json = dict[str, Any]
# Of a hover label, which must fit a phone.
_LINE = 42


def explorer_data(summary: Summary, overviews: Sequence[Overview], folder: Path) -> Json:
    """Of the tasks that are a benchmark's."""
    benchmarked = {own.task: own for own in overviews if not own.for_new_rows}
    scored: dict[tuple[str, str], dict[float, Json]] = defaultdict(lambda: defaultdict(dict))
    # A task that is named like the mixture of all tasks keeps its own rows.
    for name in ("overall", "scores"):
        for row in rows_of(read_table(folder, name)):
            if row["metric"] == "acc_at_budget" and row["at"] != "":
                standing = (row["rank_lo"], row["rank_hi"]), row["config"]
                scored[row["task"], row["cost"]][row["at"]][row["method"]] = standing
    knobs: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for line in (line for own in benchmarked.values() for line in own.lines):
        knobs[line.method][line.config] = _knob_lines(line)
    return {
        "methods": [
            {
                "name": method,
                "colour": colour(index),
                "marker": MARKERS[marker(index)],
                "knobs": list(knobs[method].items()),
            }
            for index, method in enumerate(summary.methods)
        ],
        "charts": [
            _chart(chart, summary.methods, scored[chart.task, chart.cost], benchmarked[chart.task])
            for chart in summary.charts
            if chart.task in benchmarked
        ],
        "mostBands": MOST_BANDS,
    }


def _knob_lines(line: ConfigLine) -> list[str]:
    """Every knob that is set, and first those in the config's label."""
    ordered = sorted(line.knobs.items(), key=lambda own: f"{own[0]}=" not in line.config)
    shown = (f"{knob}={shortened(value, 80)}" for knob, value in ordered if value != "null")
    return textwrap.wrap(", ".join(shown), _LINE)


def _chart(chart: Chart, methods: list[str], scored: dict[float, Json], overview: Overview) -> Json:
    possible = {(line.method, line.config) for line in overview.lines if line.possibly_best}
    best = {
        float(f"{own.budget:.11g}"): own.methods
        for own in overview.best_at_budgets
        if own.cost == chart.cost
    }
    # Fifty methods have thousands of steps in their ranks, at few budgets: a step names its place.
    edges = sorted({at for curve in chart.curves for at, _, _ in curve.ranks})
    places = {at: place for place, at in enumerate(edges)}
    return {
        "edges": [float(f"{at:.11g}") for at in edges],
        "task": chart.task,
        "cost": chart.cost,
        "title": chart.title,
        "unit": chart.cost_unit,
        "per": chart.unit,
        "utility": utility_title(chart.utility),
        "metric": utility_name(chart.utility),
        "possiblyBest": len(possible),
        "guarantee": guarantee_name(chart.guarantee),
        "x": _scale(cost_scale(chart)),
        "y": _scale(utility_scale(chart)),
        "budgets": [
            {
                "at": at,
                "text": amount(at),
                "possiblyBest": best.get(float(f"{at:.11g}")),
                "standings": [standings.get(curve.method) for curve in chart.curves],
            }
            for at, standings in scored.items()
        ],
        "curves": [
            {
                "method": methods.index(curve.method),
                "reference": curve.reference,
                "ranks": {places[at]: ranks for at, *ranks in curve.ranks},
                "points": [
                    _point(point, curve.dominates(point), (curve.method, point.config) in possible)
                    for point in curve.points
                ],
            }
            for curve in chart.curves
        ],
    }


def _scale(scale: Scale) -> Json:
    return asdict(scale) | {"ticks": list(scale.ticks.items())}


def _point(point: Point, dominated: bool, possibly_best: bool) -> Json:
    return {
        "config": point.config,
        "brief": brief(point.config),
        "dominated": dominated,
        "possiblyBest": possibly_best,
        "mean": _corner(point.cost, point.utility),
        "value": share(point.utility),
        "needs": amount(point.cost),
        "worst": _corner(*point.worst),
        "best": _corner(*point.best),
        "cost": with_interval(point.cost, *point.cost_ends, is_cost=True)
        if math.isfinite(point.cost_ends[1])
        else f"{amount(point.cost)} (no interval)",
        "utility": with_interval(point.utility, *point.utility_ends),
    }


def _corner(cost: float, utility: float) -> tuple[float, float]:
    """JSON has no infinity."""
    finite = min(max(cost, -sys.float_info.max / 2), sys.float_info.max / 2)
    return float(f"{finite:.11g}"), float(f"{utility:.11g}")
