"""How each series of a `Plot` is drawn. Only a method's series have that method's colour."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_rgba

from carbonbench.analysis.summary import Plot, Series
from carbonbench.report.figures.palette import colour, marker

_GREYS = ("#666666", "#a0a0a0", "#383838")
# These tell the configs of one method apart. Their counts, and the markers', share no factor.
_DASHES = ("-", (0, (3, 1)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 2)))
_OPACITIES = (1.0, 0.45, 0.7)
_HATCHES = ("", "////", "....", "\\\\\\\\", "xxxx", "----", "||||")


class Looks:
    """What is no method is grey beside methods, and otherwise takes a ramp in its order."""

    def __init__(self, plot: Plot, methods: Sequence[str]) -> None:
        drawn = [series.label for pane in plot.panes for series in pane.series]
        owners = {label: _owner(label, methods) for label in [*plot.labels, *drawn]}
        others = [label for label, owner in owners.items() if owner is None]
        seen = Counter[str]()
        self._own: dict[str, tuple[Any, str, int]] = {}
        for label, owner in owners.items():
            if owner is not None:
                index, variant = methods.index(owner), seen[owner]
                self._own[label] = colour(index), marker(index + variant), variant
                seen[owner] += 1
        for index, label in enumerate(others):
            on_the_ramp = colormaps["viridis"](0.85 * index / max(1, len(others) - 1))
            shade = _GREYS[index % len(_GREYS)] if seen else on_the_ramp
            self._own[label] = shade, marker(index), 0

    def of(self, series: Series, stacked: bool) -> dict[str, Any]:
        shade, sign, variant = self._own[series.label]
        if stacked:
            hatch = _HATCHES[variant % len(_HATCHES)]
            face = to_rgba(shade, _OPACITIES[variant % len(_OPACITIES)])
            return {"facecolor": face, "hatch": hatch, "edgecolor": "white", "linewidth": 0.6}
        dashes = "--" if series.style == "dashed" else _DASHES[variant % len(_DASHES)]
        return {
            "color": shade,
            "linestyle": "" if series.style in ("points", "hollow") else dashes,
            "linewidth": 2.4 if series.style == "bold" else 1.4,
            "marker": sign,
            "markersize": 6 if series.style in ("bold", "points") else 4.5,
            "markerfacecolor": "white" if series.style in ("dashed", "hollow") else shade,
        }


def _owner(label: str, methods: Sequence[str]) -> str | None:
    """A config's series is named `method (config)`."""
    named = [method for method in methods if label == method or label.startswith(f"{method} (")]
    return max(named, key=len, default=None)
