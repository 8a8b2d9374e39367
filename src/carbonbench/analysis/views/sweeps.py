"""Utility against a task's severity, and against the knobs that buy it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.analysis.summary import Pane, Plot
from carbonbench.analysis.tables.rows import Row, grouped, mean_columns
from carbonbench.analysis.views.series import paged, series_of
from carbonbench.analysis.wording import brief, percent, utility_title
from carbonbench.results.manifest import Manifest
from carbonbench.stats.settings import Analysis

KNOBS = {
    "retrieved": "retrieved examples (L)",
    "shots": "shots",
    "demos": "demonstrations",
    "rank": "rank",
    "steps": "steps",
}
MOST_LINES = 15


def sweep_plots(panels: Sequence[Panel], manifest: Manifest) -> Iterator[Plot]:
    """Gates are left out, as they have figures of their own."""
    gates, analysis = manifest.gates, manifest.analysis
    utilities = {manifest.task(panel.task).utility for panel in panels}
    y = utility_title(utilities.pop() if len(utilities) == 1 else "utility")
    panels = [replace(p, entries=[e for e in p.entries if e.method not in gates]) for p in panels]
    for knob, name in KNOBS.items():
        rows = [
            {"pane": panel.task, "line": name_without(entry, knob), "x": value}
            | _utility(entry, panel, manifest)
            for panel in panels
            for entry in panel.entries
            if (value := _number(entry.knobs.get(knob))) is not None
        ]
        yield from _plot(rows, knob, name, y, analysis)
    yield from _plot(list(_by_severity(panels, manifest)), "severity", "severity", y, analysis)


def ranking_plots(leaderboard: Sequence[Row], manifest: Manifest) -> Iterator[Plot]:
    """For the tasks that are ranked by utility alone, which may have no frontier to draw."""
    panes = [
        Pane(
            title=task,
            x="",
            y=utility_title(manifest.task(task).utility),
            ticks=[row["method"] for row in rows],
            series=[
                series_of(row["method"], [row | {"x": place}], "x", "utility", "utility", "line")
                for place, row in enumerate(rows)
            ],
        )
        for task, rows in grouped((r for r in leaderboard if "utility" in r), "task").items()
        if not manifest.task(task).hold_outs
    ]
    caption = (
        f"Each method's best config, with {percent(manifest.analysis.confidence)} intervals. "
        "Two may overlap although the paired gap between them is certain."
    )
    yield from paged(Plot(name="ranking", title="Methods by utility", caption=caption, panes=panes))


def _by_severity(panels: Sequence[Panel], manifest: Manifest) -> Iterator[Row]:
    """The tasks of a grid that sweeps only the severity share a pane. So do those of no grid."""
    for panel in panels:
        for level in panel.levels("severity"):
            if (value := _number(level)) is None:
                continue
            grid, _, point = panel.task.partition(":")
            others = [part for part in point.split(",") if _number(part.partition("=")[2]) != value]
            pane = " ".join([grid, *others]) if point else ""
            for entry in panel.where("severity", level).entries:
                row = {"pane": pane, "line": brief(entry.name), "x": value}
                yield row | _utility(entry, panel, manifest)


def _utility(entry: ConfigResult, panel: Panel, manifest: Manifest) -> Row:
    """A model of hold-outs has one interval, which is the recommendation's."""
    if manifest.task(panel.task).hold_outs:
        return dict.fromkeys(("utility", "utility_lo", "utility_hi"), entry.utility.value)
    return mean_columns("utility", entry.utility, manifest.analysis)


def _plot(rows: list[Row], file: str, name: str, y: str, analysis: Analysis) -> Iterator[Plot]:
    lines = grouped(rows, "pane", "line").values()
    swept = [row for own in lines if len(own) == len({r["x"] for r in own}) > 1 for row in own]
    labels, panes = list(grouped(swept, "line")), grouped(swept, "pane")
    bars = any(row["utility_lo"] < row["utility_hi"] for row in swept)
    caption = "Test episodes." + f" Bars are {percent(analysis.confidence)} intervals." * bars
    if len(labels) > MOST_LINES:
        caption += " Only some lines are drawn: tables/points.csv has every config."
    shown = [labels[i * len(labels) // MOST_LINES] for i in range(MOST_LINES) if labels]
    drawn = [
        Pane(
            title=title,
            x=name.capitalize().replace("(l)", "(L)"),
            y=y,
            log_x=spans_doublings({row["x"] for row in own}),
            series=[
                series_of(label, line, "x", "utility", "utility")
                for label, line in grouped(own, "line").items()
                if label in shown
            ],
        )
        for title, own in panes.items()
    ]
    if drawn := [pane for pane in drawn if pane.series]:
        title = f"Utility against {name}"
        yield from paged(Plot(name=f"utility-{file}", title=title, caption=caption, panes=drawn))


def spans_doublings(values: set[float]) -> bool:
    """As ranks of 1, 2, 4 and 8 do, but not 1 to 8 by ones."""
    positive = sorted(value for value in values if value > 0)
    return len(positive) > 2 and all(after >= 2 * before for before, after in pairwise(positive))


def name_without(entry: ConfigResult, knob: str) -> str:
    """The config's name, less this knob."""
    rest = [part for part in entry.config.split(", ") if not part.startswith(f"{knob}=")]
    return f"{entry.method} ({brief(', '.join(rest))})" if set(rest) - {"default"} else entry.method


def _number(value: Any) -> float | None:
    try:
        return float(value) if abs(float(value)) < float("inf") else None
    except (TypeError, ValueError):
        return None
