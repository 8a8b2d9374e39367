"""Joules beside the costs that do not depend on the hardware."""

from collections.abc import Sequence

from carbonbench.analysis.reading.panels import Panel
from carbonbench.analysis.summary import Footprint

_SHOWN = ("joules", "joules_gross", "co2_g", "tokens", "flops")


def footprints(panels: Sequence[Panel]) -> list[Footprint]:
    return [
        Footprint(
            task=panel.task,
            name=entry.name,
            **{cost: entry.costs[cost].value for cost in _SHOWN if cost in entry.costs},
        )
        for panel in panels
        for entry in panel.entries
        if any("joules" in other.costs for other in panel.entries)
    ]
