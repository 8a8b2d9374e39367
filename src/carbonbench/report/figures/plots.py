"""Draws a `Plot`: up to three panes a row, under one title and one key."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from carbonbench.analysis.summary import Pane, Plot, Series
from carbonbench.report.figures.frame import (
    COLUMN,
    LABEL,
    MARGIN,
    SMALL,
    WIDTH,
    Look,
    Titled,
    framed,
    set_scale,
)
from carbonbench.report.figures.lettering import height_of, pieces_of, width_of, wrapped
from carbonbench.report.figures.palette import GREY, colour, marker
from carbonbench.report.figures.scales import Scale, linear_scale, named, scale_of

# In inches. RIGHT holds the overhang of the last tick's name.
PANE_HEIGHT, RIGHT, TICK, PAD, LONGEST_NAME = 2.4, 0.25, 0.11, 0.07, 1.9
COLUMN_HEIGHT, ROW, ROW_NAME = 1.9, 0.19, 1.15
MOST_TICKS = 7
_GREYS = ("#666666", "#a0a0a0", "#383838")
# These tell the configs of one method apart. Their counts, and the markers', share no factor.
_DASHES = ("-", (0, (3, 1)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (8, 2)))
_OPACITIES = (1.0, 0.45, 0.7)
_HATCHES = ("", "////", "....", "\\\\\\\\", "xxxx", "----", "||||")


class Looks:
    """How each series is drawn. Only a method's series have that method's colour.

    What is no method is grey beside methods, and otherwise takes a ramp in its order.
    """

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


@dataclass(frozen=True)
class _Names:
    """Of the places on an axis that is no number. Those too wide to lie stand upright."""

    texts: dict[int, str]
    upright: bool

    @property
    def height(self) -> float:
        size = width_of if self.upright else height_of
        return max((size(text, SMALL) for text in self.texts.values()), default=SMALL / 60)


def plot_figure(plot: Plot, methods: Sequence[str]) -> Titled:
    looks, key = Looks(plot, methods), dict[str, Look]()
    if plot.panes[0].sideways:
        return _sideways(plot, looks)
    whole, height = (COLUMN, COLUMN_HEIGHT) if plot.column else (WIDTH, PANE_HEIGHT)
    for pane in plot.panes:
        for series in pane.series:
            key.setdefault(series.label, looks.of(series, pane.stacked))
    columns = 2 if len(plot.panes) == 4 else min(len(plot.panes), 3)
    rows, step = math.ceil(len(plot.panes) / columns), (whole - 2 * MARGIN) / columns
    # Every pane gets the margins of the one that needs most.
    y_scales = [_y_scale(pane) for pane in plot.panes]
    y_labels = [wrapped(pane.y, height, LABEL, 2) for pane in plot.panes]
    y_ticks = TICK + max(width_of(name, SMALL) for s in y_scales for name in s.ticks.values())
    left = _tallest(y_labels) + PAD + y_ticks
    width = step - left - (PAD if plot.column else RIGHT)
    names = [_names(pane.ticks, width) for pane in plot.panes]
    titles = [wrapped(pane.title, width + RIGHT, LABEL) for pane in plot.panes]
    x_labels = [wrapped(pane.x, width + RIGHT, LABEL, 2) for pane in plot.panes]
    x_ticks = TICK + max(own.height for own in names) + PAD
    below = x_ticks + _tallest(x_labels) + PAD
    cell = below + height + 2 * PAD + _tallest(titles)
    aside = " Points at one value stand side by side." * any(map(_intervals_coincide, plot.panes))
    frame = framed(plot.title, "", key, (plot.caption + aside).strip(), rows * cell, whole)
    for place, pane in enumerate(plot.panes):
        row, column = divmod(place, columns)
        x, up = MARGIN + column * step + left, (rows - 1 - row) * cell + below
        axes = frame.axes(x, up, width, height)
        _draw_pane(axes, pane, looks, y_scales[place], names[place])
        frame.write(x, up + height + PAD, titles[place], va="bottom")
        frame.write(x + width / 2, up - x_ticks, x_labels[place], ha="center", va="top")
        beside = x - y_ticks - PAD, up + height / 2
        frame.write(*beside, y_labels[place], rotation=90, ha="right", va="center", ma="center")
    return frame.figure


def _sideways(plot: Plot, looks: Looks) -> Titled:
    """One pane, with a row for each name, which is the key too."""
    (pane,), whole = plot.panes, COLUMN if plot.column else WIDTH
    names = [wrapped(name, ROW_NAME, SMALL) for name in pane.ticks]
    left = MARGIN + max(width_of(name, SMALL) for name in names) + TICK
    rows = np.array([max(ROW, height_of(name, SMALL) + 0.04) for name in names])
    height, middles = float(rows.sum()), rows.cumsum() - rows / 2
    label, ticks = wrapped(pane.y, whole - 2 * MARGIN, LABEL), TICK + height_of("0", SMALL) + PAD
    below, width = ticks + height_of(label, LABEL) + PAD, whole - left - RIGHT
    frame = framed(plot.title, "", {}, plot.caption, below + height, whole)
    axes, scale = frame.axes(left, below, width, height), _y_scale(pane)
    set_scale(axes, "x", scale)
    axes.set_yticks(middles, names)
    axes.set_ylim(height, 0)
    if pane.zero_line:
        axes.axvline(0, color=GREY, linewidth=0.8, zorder=1)
    for series in pane.series:
        look: dict[str, Any] = {**looks.of(series, stacked=False), "markersize": 5}
        places = middles[np.array(series.x, int)]
        if series.lo:
            low, high = (list(map(scale.place, own)) for own in (series.lo, series.hi))
            axes.hlines(places, low, high, color=look["color"], linewidth=1.4)
        axes.plot(series.y, places, zorder=3, clip_on=False, **look)
    centre = min(left + width / 2, whole - MARGIN - width_of(label, LABEL) / 2)
    frame.write(centre, below - ticks, label, ha="center", va="top")
    return frame.figure


def _tallest(texts: Sequence[str]) -> float:
    return max(height_of(text, LABEL) for text in texts)


def _names(ticks: Sequence[str], width: float) -> _Names:
    slot = width / (len(ticks) + 0.2) - 0.06
    lying = {place: wrapped(name, slot, SMALL, 4) for place, name in enumerate(ticks)}
    words_fit = all(width_of(p.strip(), SMALL) <= slot for name in ticks for p in pieces_of(name))
    if words_fit and not any(text.endswith("…") for text in lying.values()):
        return _Names(lying, upright=False)
    line = height_of("A", SMALL)
    every, lines = math.ceil(1.1 * line / (slot + 0.06)), max(1, min(3, int(slot / line)))
    shown = range(0, len(ticks), every)
    return _Names({at: wrapped(ticks[at], LONGEST_NAME, SMALL, lines) for at in shown}, True)


def _x_scale(pane: Pane) -> Scale:
    if pane.ticks:
        return Scale((-0.6, len(pane.ticks) - 0.4), {})
    xs = sorted({x for series in pane.series for x in series.x})
    scale = scale_of([*xs, xs[0] - 0.4, xs[-1] + 0.4] if pane.stacked and xs else xs, pane.log_x)
    is_sweep = all(series.style not in ("points", "hollow") for series in pane.series)
    short = all(x >= 0 and x == round(x, 2) for x in xs)
    if is_sweep and len(xs) <= MOST_TICKS and short:
        names = named(xs, even=not scale.log)
        return replace(scale, ticks={scale.place(x): name for x, name in names.items()})
    return scale


def _y_scale(pane: Pane) -> Scale:
    if pane.stacked:
        totals = np.sum([series.y for series in pane.series], axis=0)
        scale = linear_scale([0.0, *np.atleast_1d(totals)])
        low = 0.0 if np.min(totals, initial=0) == 0 else scale.ends[0]
        return Scale((low, scale.ends[1]), {t: n for t, n in scale.ticks.items() if t >= low})
    ys = [y for series in pane.series for y in (*series.y, *series.lo, *series.hi)]
    return scale_of([*ys, 0.0] if pane.zero_line else ys, pane.log_y)


def _intervals_coincide(pane: Pane) -> bool:
    """On a few swept values, where they can be moved apart and still be read as that value's."""
    sweeps = [set(series.x) for series in pane.series if series.lo]
    values = set[float]().union(*sweeps)
    shared = len(values) < sum(map(len, sweeps)) and all(len(own) > 1 for own in sweeps)
    return shared and not pane.ticks and len(values) <= MOST_TICKS


def _draw_pane(axes: Axes, pane: Pane, looks: Looks, y_scale: Scale, names: _Names) -> None:
    x_scale = _x_scale(pane)
    set_scale(axes, "x", x_scale)
    set_scale(axes, "y", y_scale)
    if pane.ticks:
        axes.set_xticks(list(names.texts), list(names.texts.values()), rotation=90 * names.upright)
    if pane.zero_line:
        axes.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    spread = min(0.07, 0.012 * len(pane.series)) if _intervals_coincide(pane) else 0.0
    for place, series in enumerate(pane.series):
        look = looks.of(series, pane.stacked)
        if pane.stacked:
            base = np.sum([below.y for below in pane.series[:place]], axis=0)
            axes.bar(series.x, series.y, 0.7, base, **look)
            continue
        # Points on a name stand side by side, so that equal ones do not hide each other.
        dodge = (place + 0.5) / len(pane.series) - 0.5
        aside = 0.6 * dodge if pane.ticks and series.style == "points" else 0.0
        x = [x_scale.beside(x_scale.place(value + aside), spread * dodge) for value in series.x]
        y, low, high = (list(map(y_scale.place, own)) for own in (series.y, series.lo, series.hi))
        if low:
            axes.vlines(x, low, high, color=look["color"], alpha=0.5, linewidth=1.4)
        # A bold line lies lowest, so that it hides no thin one.
        axes.plot(x, y, zorder=2 if series.style == "bold" else 3, clip_on=False, **look)
