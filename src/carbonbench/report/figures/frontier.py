"""Step frontiers with their simultaneous bands, one figure for each task and cost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.markers import CARETUPBASE

from carbonbench.analysis.summary import Chart, Curve, Point
from carbonbench.analysis.tables.words import guarantee_name
from carbonbench.analysis.wording import brief, percent, utility_name, utility_title
from carbonbench.report.figures.frame import (
    INNER,
    LABEL,
    MARGIN,
    SAMPLE,
    SMALL,
    Frame,
    Look,
    Titled,
    framed,
    set_scale,
)
from carbonbench.report.figures.lettering import drawable, height_of, width_of, wrapped
from carbonbench.report.figures.palette import GREY, MOST_BANDS, colour, marker
from carbonbench.report.figures.point_labels import Label, place_labels
from carbonbench.report.figures.scales import Scale, cost_scale, utility_scale

COLUMNS = 4  # of the panes that methods get where their bands are too many
MOST_FILLED = 4  # more bands have their edges alone
# In inches.
HEIGHT, OVERVIEW, PANE, BELOW, RIGHT, TICKS, BETWEEN = 3.5, 2.4, 0.85, 0.65, 0.25, 0.3, 0.16
_BEST_OF_ALL: Look = {"color": "#b4b4b4", "zorder": 2}


def frontier_figure(chart: Chart, methods: Sequence[str], confidence: float) -> Titled:
    drawing = _Frontier(chart, methods, confidence)
    return drawing.together() if len(chart.curves) <= MOST_BANDS else drawing.apart()


class _Frontier:
    def __init__(self, chart: Chart, methods: Sequence[str], confidence: float) -> None:
        self._chart, self._confidence = chart, confidence
        self._looks = {c.method: _look(c, methods.index(c.method)) for c in chart.curves}
        self._costs, self._utilities = cost_scale(chart), utility_scale(chart)
        ticks = max((width_of(name, SMALL) for name in self._utilities.ticks.values()), default=0)
        self._left = MARGIN + 0.36 + ticks
        self._width = MARGIN + INNER - self._left - RIGHT
        ranked = [point for curve in chart.curves if not curve.reference for point in curve.points]
        self._all = Curve(method="", reference=False, points=ranked, ranks=[])

    def together(self) -> Titled:
        chart, costs = self._chart, self._costs
        frame = self._frame({_name(c): self._looks[c.method] for c in chart.curves}, "", HEIGHT)
        axes, lines = self._wide_axes(frame, BELOW, HEIGHT), []
        for curve in chart.curves:
            look = self._looks[curve.method]
            _draw_band(axes, curve, costs, look["color"], 0.13 * (len(chart.curves) <= MOST_FILLED))
            lines.append(_draw_steps(axes, curve.points, costs, look))
        self._draw_named_points(axes, lines, with_methods=False)
        return frame.figure

    def apart(self) -> Titled:
        """Every config in one overview, and under it a pane a method, whose names are the key."""
        curves, step = self._chart.curves, (self._width + BETWEEN) / COLUMNS
        names = [wrapped(_name(curve), step - SAMPLE - 0.05, SMALL, 4) for curve in curves]
        titles = [height_of(name, SMALL) + 0.03 for name in names]
        starts = range(0, len(curves), COLUMNS)
        rows = [PANE + max(titles[start : start + COLUMNS]) + BETWEEN for start in starts]
        above = sum(rows) + TICKS - 0.05
        layout = "Above: every config. Below: each method alone. "
        layout += "Grey line: the best of all ranked methods. " * bool(self._all.points)
        frame = self._frame({}, layout, above + OVERVIEW)
        axes = self._wide_axes(frame, BELOW + above, OVERVIEW)
        self._draw_named_points(axes, self._draw_best_of_all(axes, 1.8), with_methods=True)
        for place, curve in enumerate(curves):
            row, column = divmod(place, COLUMNS)
            x, up = self._left + column * step, BELOW + sum(rows[row + 1 :])
            look = self._looks[curve.method]
            frame.write_entry(x, up + PANE + titles[place], names[place], look, SMALL)
            axes = frame.axes(x, up, step - BETWEEN, PANE)
            self._draw_alone(axes, curve, step - BETWEEN)
            axes.tick_params(labelleft=column == 0, labelbottom=place + COLUMNS >= len(curves))
        return frame.figure

    def _frame(self, key: dict[str, Look], layout: str, height: float) -> Frame:
        chart = self._chart
        hollow = any(curve.dominates(point) for curve in chart.curves for point in curve.points)
        frame = framed(
            f"{chart.task}: the best {utility_name(chart.utility)} for a budget",
            "; ".join(filter(None, [chart.description, chart.counts])),
            key,
            f"{layout}A line starts at its method's cheapest config. Bands: "
            f"{percent(self._confidence)} confidence for each method, at all budgets at once "
            f"({guarantee_name(chart.guarantee)}). Grey triangles: the budgets in the tables."
            + " Hollow: outdone by another config of its method."
            * hollow,
            BELOW + height,
        )
        cost = f"{chart.title}: mean per {chart.unit}, on a log scale"
        x_label = wrapped(cost, self._width, LABEL, 2)
        y_label = wrapped(utility_title(chart.utility), height, LABEL, 1)
        frame.write(self._left + self._width / 2, BELOW - TICKS, x_label, ha="center", va="top")
        frame.write(MARGIN, BELOW + height / 2, y_label, rotation=90, va="center")
        return frame

    def _wide_axes(self, frame: Frame, up: float, height: float) -> Axes:
        axes = frame.axes(self._left, up, self._width, height)
        set_scale(axes, "x", self._costs)
        set_scale(axes, "y", self._utilities)
        budgets = [budget for budget in self._chart.budgets if budget > 0]
        floor = [self._utilities.ends[0]] * len(budgets)
        axes.plot(budgets, floor, ls="", marker=CARETUPBASE, color=GREY)
        return axes

    def _draw_alone(self, axes: Axes, curve: Curve, width: float) -> None:
        costs, look = self._costs, self._looks[curve.method]
        # A name that hangs far over a pane's end would touch the next pane's.
        ticks = {
            at: name
            for at, name in costs.ticks.items()
            if width_of(name, SMALL) < BETWEEN + width * (1 - abs(2 * costs.share(at) - 1))
        }
        set_scale(axes, "x", replace(costs, ticks=ticks, zero_at=None))
        set_scale(axes, "y", self._utilities)
        self._draw_best_of_all(axes, 1.0)
        _draw_band(axes, curve, costs, look["color"], 0.2)
        _draw_steps(axes, curve.points, costs, {**look, "linewidth": 1.3})
        _draw_points(axes, curve, costs, look, size=4)

    def _draw_best_of_all(self, axes: Axes, linewidth: float) -> list[np.ndarray]:
        points, look = self._all.points, {**_BEST_OF_ALL, "linewidth": linewidth}
        return [_draw_steps(axes, points, self._costs, look)] if points else []

    def _draw_named_points(self, axes: Axes, lines: list[np.ndarray], with_methods: bool) -> None:
        """Names go first to the frontier of all methods, and last to dominated configs."""
        labels = []
        for curve in self._chart.curves:
            look = self._looks[curve.method]
            _draw_points(axes, curve, self._costs, look)
            for point in curve.points:
                text = drawable(_point_name(curve, point, with_methods), 48)
                order = self._all.dominates(point), curve.dominates(point), -point.utility
                leads = with_methods and not (curve.reference or order[0])
                labels.append((order, Label(text, _spot(point, self._costs), look["color"], leads)))
        ordered = [label for _, label in sorted(labels, key=lambda item: item[0])]
        place_labels(axes, ordered, np.array([label.at for label in ordered]), lines)


def _look(curve: Curve, index: int) -> Look:
    line = "--" if curve.reference else "-"
    return {"color": colour(index), "marker": marker(index), "linestyle": line}


def _name(curve: Curve) -> str:
    return curve.method + " (reference)" * curve.reference


def _point_name(curve: Curve, point: Point, with_method: bool) -> str:
    if point.config == "default":
        return curve.method * with_method
    return f"{curve.method} ({brief(point.config)})" if with_method else brief(point.config)


def _draw_band(axes: Axes, curve: Curve, costs: Scale, shade: str, opacity: float) -> None:
    """Its edges are drawn, so that it can be followed where others cover it.

    Where no config surely fits, it spans those that may: to be over a budget is no score of 0.
    """
    worst, best = [p.worst for p in curve.points], [p.best for p in curve.points]
    edges = np.unique(np.clip([costs.ends[1], *(cost for cost, _ in (*worst, *best))], *costs.ends))
    possible = [(point.best[0], point.worst[1]) for point in curve.points]
    sure = edges >= min(cost for cost, _ in worst)
    least = -_best_within([(cost, -utility) for cost, utility in possible], edges)
    low, high = np.where(sure, _best_within(worst, edges), least), _best_within(best, edges)
    fill, edge = to_rgba(shade, opacity), to_rgba(shade, 0.8)
    axes.fill_between(edges, low, high, step="post", facecolor=fill, edgecolor=edge, linewidth=0.6)


def _draw_steps(axes: Axes, points: Sequence[Point], costs: Scale, look: Look) -> np.ndarray:
    """Returns their corners."""
    ends, means = costs.ends, [(point.cost, point.utility) for point in points]
    edges = np.unique(np.clip([ends[1], *(cost for cost, _ in means)], *ends))
    corners = np.column_stack([edges.repeat(2)[1:], _best_within(means, edges).repeat(2)[:-1]])
    axes.plot(*corners.T, **{"linewidth": 1.8, "zorder": 3, **look, "marker": ""})
    return corners


def _draw_points(axes: Axes, curve: Curve, costs: Scale, look: Look, size: float = 6) -> None:
    shade = look["color"]
    for hollow in {curve.dominates(point) for point in curve.points}:
        own = [_spot(point, costs) for point in curve.points if curve.dominates(point) == hollow]
        face, order = ("white", 3.5) if hollow else (shade, 4)
        axes.plot(*np.transpose(own), look["marker"], ms=size, mec=shade, mfc=face, zorder=order)


def _spot(point: Point, costs: Scale) -> tuple[float, float]:
    return costs.place(point.cost), point.utility


def _best_within(points: Sequence[tuple[float, float]], budgets: np.ndarray) -> np.ndarray:
    costs, utilities = np.array(points).T
    return np.where(costs <= budgets[:, None], utilities, -np.inf).max(axis=1)
