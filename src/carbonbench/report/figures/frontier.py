"""Step frontiers with their simultaneous bands, one figure for each task and cost."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.markers import CARETUPBASE

from carbonbench.report.figures.frame import (
    INNER,
    LABEL,
    MARGIN,
    SMALL,
    Look,
    Titled,
    framed,
    set_scale,
)
from carbonbench.report.figures.lettering import drawable, width_of, wrapped
from carbonbench.report.figures.palette import GREY, colour, marker
from carbonbench.report.figures.point_labels import Label, place_labels
from carbonbench.report.figures.scales import Scale, cost_scale, utility_scale
from carbonbench.report.summary import Chart, Curve, Point
from carbonbench.report.wording import brief, counted, percent, utility_name, utility_title

HEIGHT, BELOW, RIGHT = 3.5, 0.65, 0.25  # in inches


def frontier_figure(chart: Chart, methods: Sequence[str], confidence: float) -> Titled:
    looks = {curve.method: _look(curve, methods.index(curve.method)) for curve in chart.curves}
    frame = framed(
        f"{chart.task}: the best {utility_name(chart.utility)} for a budget",
        "; ".join(filter(None, [chart.description, counted(chart.episodes, chart.unit)])),
        {c.method + " (reference)" * c.reference: looks[c.method] for c in chart.curves},
        _caption(chart, confidence),
        BELOW + HEIGHT,
    )
    costs, utilities = cost_scale(chart), utility_scale(chart)
    left = 0.36 + max((width_of(name, SMALL) for name in utilities.ticks.values()), default=0)
    width = INNER - left - RIGHT
    axes = frame.axes(MARGIN + left, BELOW, width, HEIGHT)
    set_scale(axes, "x", costs)
    set_scale(axes, "y", utilities)
    x_label = wrapped(f"{chart.title}: mean per {chart.unit}, on a log scale", width, LABEL, 2)
    y_label = wrapped(utility_title(chart.utility), HEIGHT, LABEL, 1)
    frame.write(MARGIN + left + width / 2, BELOW - 0.3, x_label, ha="center", va="top")
    frame.write(MARGIN, BELOW + HEIGHT / 2, y_label, rotation=90, va="center")
    budgets = [budget for budget in chart.budgets if budget > 0]
    axes.plot(budgets, [utilities.ends[0]] * len(budgets), ls="", marker=CARETUPBASE, color=GREY)
    opacity = 0.14 if len(chart.curves) < 7 else 0.07
    lines = [_draw_steps(axes, c, looks[c.method], costs, opacity) for c in chart.curves]
    _draw_points(axes, chart, looks, costs, lines)
    return frame.figure


def _look(curve: Curve, index: int) -> Look:
    line = "--" if curve.reference else "-"
    return {"color": colour(index), "marker": marker(index), "linestyle": line}


def _caption(chart: Chart, confidence: float) -> str:
    hollow = any(curve.dominates(point) for curve in chart.curves for point in curve.points)
    return (
        f"Bands: {percent(confidence)} confidence for each method, at all budgets at once "
        f"({chart.guarantee.replace('_', '-')}). Triangles: scored budgets."
        + " Hollow: dominated within its method."
        * hollow
    )


def _draw_steps(axes: Axes, curve: Curve, look: Look, costs: Scale, opacity: float) -> np.ndarray:
    """Draws the band and the steps. Returns the steps' corners."""
    ends, shade = costs.ends, look["color"]
    estimates = [(point.cost, point.utility) for point in curve.points]
    worst, best = [p.worst for p in curve.points], [p.best for p in curve.points]
    edges = np.unique(np.clip([*ends, *(cost for cost, _ in (*worst, *best))], *ends))
    low, high = _best_within(worst, edges), _best_within(best, edges)
    axes.fill_between(edges, low, high, step="post", color=shade, alpha=opacity, linewidth=0)
    edges = np.unique(np.clip([ends[1], *(cost for cost, _ in estimates)], *ends))
    corners = np.column_stack([edges.repeat(2)[1:], _best_within(estimates, edges).repeat(2)[:-1]])
    axes.plot(*corners.T, color=shade, linestyle=look["linestyle"], linewidth=1.8, zorder=3)
    # Below its cheapest config a method scores 0.
    if corners[0, 0] > ends[0]:
        axes.plot(corners[[0, 0], 0], [0, corners[0, 1]], color=shade, lw=0.8, ls=":")
        corners = np.vstack([[corners[0, 0], 0], corners])
    return corners


def _best_within(points: Sequence[tuple[float, float]], budgets: np.ndarray) -> np.ndarray:
    costs, utilities = np.array(points).T
    return np.where(costs <= budgets[:, None], utilities, 0).max(axis=1)


def _draw_points(
    axes: Axes, chart: Chart, looks: dict[str, Look], costs: Scale, lines: list[np.ndarray]
) -> None:
    """The best configs are named first, and dominated ones last."""

    def spot(point: Point) -> tuple[float, float]:
        return costs.place(point.cost), point.utility

    labels = []
    for curve in chart.curves:
        shade, sign = looks[curve.method]["color"], looks[curve.method]["marker"]
        for hollow in {curve.dominates(point) for point in curve.points}:
            own = [point for point in curve.points if curve.dominates(point) == hollow]
            face, order = ("white", 3.5) if hollow else (shade, 4)
            axes.plot(*np.transpose(list(map(spot, own))), sign, mec=shade, mfc=face, zorder=order)
            for point in own:
                text = "" if point.config == "default" else drawable(brief(point.config), 48)
                labels.append((hollow, -point.utility, Label(text, spot(point), shade)))
    ordered = [label for *_, label in sorted(labels, key=lambda item: item[:2])]
    place_labels(axes, ordered, np.array([label.at for label in ordered]), lines)
