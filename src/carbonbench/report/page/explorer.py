"""What the page's explorer needs. Numbers come with their text, so that no script rounds one."""

import sys
import textwrap
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from carbonbench.analysis.summary import Chart, Point, Summary
from carbonbench.analysis.tables.registry import read_table
from carbonbench.analysis.tables.rows import Row
from carbonbench.analysis.wording import (
    amount,
    brief,
    rank_range,
    share,
    shortened,
    utility_title,
    with_interval,
)
from carbonbench.report.figures.palette import MARKERS, MOST_BANDS, colour, marker
from carbonbench.report.figures.scales import Scale, cost_scale, utility_scale
from carbonbench.report.page.tables import rows_of

Json = dict[str, Any]
# Of a hover label, which must fit a phone.
_LINE, _MOST_LINES = 42, 7


def explorer_data(summary: Summary, folder: Path) -> Json:
    scored: dict[tuple[str, str], dict[float, Json]] = defaultdict(lambda: defaultdict(dict))
    # A task that is named like the mixture of all tasks keeps its own rows.
    for name in ("overall", "scores"):
        for row in rows_of(read_table(folder, name)):
            if row["metric"] == "acc_at_budget" and row["at"] != "":
                scored[row["task"], row["cost"]][row["at"]][row["method"]] = _standing(row)
    knobs: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for row in rows_of(read_table(folder, "points")):
        knobs[row["method"]][row["config"]] = _knob_lines(row)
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
        "charts": [_chart(c, summary.methods, scored[c.task, c.cost]) for c in summary.charts],
        "mostBands": MOST_BANDS,
    }


def _standing(row: Row) -> tuple[str, str, str]:
    rank = rank_range(row["rank_lo"], row["rank_hi"])
    return rank, with_interval(row["value"], row["lo"], row["hi"]), row["config"]


def _knob_lines(row: Row) -> list[str]:
    """Those in the config's label come first."""
    knobs = row.get("knobs") or {}
    ordered = sorted(knobs, key=lambda knob: f"{knob}=" not in row["config"])
    shown = [f"{knob}={knobs[knob]}" for knob in ordered if knobs[knob] is not None]
    text = shortened(", ".join(own for own in shown if "{" not in own), 1000)
    return textwrap.wrap(text, _LINE, max_lines=_MOST_LINES, placeholder=" …")


def _chart(chart: Chart, methods: list[str], scored: dict[float, Json]) -> Json:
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
        "guarantee": chart.guarantee.replace("_", "-"),
        "x": _scale(cost_scale(chart)),
        "y": _scale(utility_scale(chart)),
        "budgets": [
            {
                "at": at,
                "text": amount(at),
                "standings": [standings.get(curve.method) for curve in chart.curves],
            }
            for at, standings in scored.items()
        ],
        "curves": [
            {
                "method": methods.index(curve.method),
                "reference": curve.reference,
                "ranks": {places[at]: rank_range(best, worst) for at, best, worst in curve.ranks},
                "points": [_point(point, curve.dominates(point)) for point in curve.points],
            }
            for curve in chart.curves
        ],
    }


def _scale(scale: Scale) -> Json:
    return asdict(scale) | {"ticks": list(scale.ticks.items())}


def _point(point: Point, dominated: bool) -> Json:
    return {
        "config": point.config,
        "brief": brief(point.config),
        "dominated": dominated,
        "mean": _corner(point.cost, point.utility),
        "worst": _corner(*point.worst),
        "best": _corner(*point.best),
        "cost": with_interval(point.cost, *point.cost_ends, is_cost=True),
        "utility": with_interval(point.utility, *point.utility_ends),
    }


def _corner(cost: float, utility: float) -> tuple[float, float, str]:
    """JSON has no infinity."""
    finite = min(max(cost, -sys.float_info.max / 2), sys.float_info.max / 2)
    return float(f"{finite:.11g}"), float(f"{utility:.11g}"), share(utility)
