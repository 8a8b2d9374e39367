"""What a config spends on adapting, against what it spends on its queries."""

import math
from collections.abc import Iterator, Sequence

from carbonbench.analysis.axes import Axis
from carbonbench.analysis.reading.panels import Panel
from carbonbench.analysis.summary import Pane, Plot, Series

_CAPTION = (
    "A point is a config's means for one episode; equal ones hide each other. A deployment adapts "
    "once and infers many times, so at high volume the lowest point is the cheapest."
)


def phase_plots(panels: Sequence[Panel], axes: Sequence[Axis]) -> Iterator[Plot]:
    """One for each task, with a pane for each cost whose log has both phases."""
    for panel in panels:
        if panes := [pane for axis in axes if (pane := _pane(panel, axis))]:
            title = f"{panel.task}: adapt against infer cost"
            yield Plot(name=f"phases-{panel.task}", title=title, caption=_CAPTION, panes=panes)


def _pane(panel: Panel, axis: Axis) -> Pane | None:
    series = []
    for method, entries in panel.by_method().items():
        points = [
            [entry.parts.get(f"{axis.cost}_{phase}", math.nan) for phase in ("adapt", "infer")]
            for entry in entries
        ]
        if known := [point for point in points if all(map(math.isfinite, point))]:
            adapt, infer = map(list, zip(*known, strict=True))
            series.append(Series(label=method, x=adapt, y=infer, style="points"))
    if not any(any(own.x) or any(own.y) for own in series):
        return None
    unit = axis.unit or axis.cost
    x, y = f"Adapt ({unit})", f"Infer ({unit})"
    return Pane(title=axis.label, x=x, y=y, log_x=True, log_y=True, series=series)
