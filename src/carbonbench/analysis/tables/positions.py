"""A continual task's results at each position of a block, and amortised up to that position."""

from collections.abc import Iterator, Sequence

import numpy as np

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.axes import ScorePlan
from carbonbench.analysis.reading.columns import POSITION
from carbonbench.analysis.summary import Pane, Plot
from carbonbench.analysis.tables.rows import Row, grouped, mean_columns
from carbonbench.analysis.views.series import series_of
from carbonbench.analysis.wording import brief, percent, span_of, utility_title
from carbonbench.results.manifest import Manifest
from carbonbench.stats.rules import weakest
from carbonbench.stats.units import natural_key

STATE = "state_bytes"
MOST_LINES = 10


def position_rows(study: AnalysedLog) -> Iterator[Row]:
    """Every interval has the block as its unit."""
    costs, analysis = [axis.cost for axis in study.plan.axes], study.analysis
    for panel in (panel for panel in study.panels if panel.in_blocks and panel.entries):
        positions = sorted(panel.levels(POSITION), key=natural_key)
        rows: dict[tuple[str, str], list[Row]] = {entry.key: [] for entry in panel.entries}
        for count, position in enumerate(positions, 1):
            here, so_far = (panel.among(POSITION, own) for own in ([position], positions[:count]))
            for entry, amortised in zip(here.entries, so_far.entries, strict=True):
                row: Row = {"task": panel.task, "method": entry.method, "config": entry.config}
                row |= {POSITION: position, "n": entry.utility.size}
                row |= mean_columns("utility", entry.utility, analysis)
                row |= mean_columns("utility_amortised", amortised.utility, analysis)
                for cost in costs:
                    row |= mean_columns(cost, entry.costs.get(cost), analysis)
                    row |= mean_columns(f"{cost}_amortised", amortised.costs.get(cost), analysis)
                row |= mean_columns(STATE, entry.costs.get(STATE), analysis)
                means = [entry.utility, *(entry.costs[c] for c in costs if c in entry.costs)]
                rows[entry.key].append(row | {"guarantee": weakest(m.guarantee for m in means)})
        yield from (row for own in rows.values() for row in own)


def position_plots(rows: Sequence[Row], plan: ScorePlan, manifest: Manifest) -> Iterator[Plot]:
    """One for each task: utility and the first cost, each by position and amortised."""
    for task, own in grouped(rows, "task").items():
        info = manifest.task(task)
        lines = {
            _label(*key): [row | {"x": place} for place, row in enumerate(line)]
            for key, line in grouped(own, "method", "config").items()
        }
        caption = (
            f"{info.description}. "
            * bool(info.description)
            + f"Means of {span_of((row['n'] for row in own), 'block')}, with "
            f"{percent(manifest.analysis.confidence)} intervals. "
            "Amortised is the mean an episode, from the block's start to that position."
        )
        if len(lines) > MOST_LINES:
            kept = np.linspace(0, len(lines) - 1, MOST_LINES).round()
            lines = {name: line for at, (name, line) in enumerate(lines.items()) if at in kept}
            caption += " Only some lines are drawn: tables/positions.csv has every config."
        quantities = {"utility": utility_title(info.utility)}
        quantities |= {axis.cost: axis.title for axis in plan.axes[:1]}
        panes = [
            _pane(lines, column + suffix, name, title, log=column != "utility")
            for column, name in quantities.items()
            for suffix, title in (("", "At each position"), ("_amortised", "Amortised"))
        ]
        yield Plot(
            name=f"positions-{task}",
            title=f"{task}: by position in the block",
            caption=caption,
            panes=[pane for pane in panes if pane.series],
            section="tracks",
        )


def _pane(lines: dict[str, list[Row]], column: str, name: str, title: str, log: bool) -> Pane:
    series = (series_of(label, line, "x", column, column) for label, line in lines.items())
    known = [line for line in series if line.x]
    return Pane(title=title, x="Position", y=name, series=known, log_y=log)


def _label(method: str, config: str) -> str:
    return method if config == "default" else f"{method} ({brief(config)})"
