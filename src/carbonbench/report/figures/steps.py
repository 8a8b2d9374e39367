"""The marks of a frontier: a band, steps and points."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from carbonbench.analysis.summary import Curve, Point
from carbonbench.report.figures.frame import Look
from carbonbench.report.figures.scales import Scale


def draw_band(axes: Axes, curve: Curve, costs: Scale, shade: str, opacity: float) -> None:
    worst, best = [p.worst for p in curve.points], [p.best for p in curve.points]
    edges = np.unique(np.clip([*costs.ends, *(cost for cost, _ in (*worst, *best))], *costs.ends))
    low, high = _best_within(worst, edges), _best_within(best, edges)
    axes.fill_between(edges, low, high, step="post", color=shade, alpha=opacity, linewidth=0)


def draw_steps(axes: Axes, points: Sequence[Point], costs: Scale, look: Look) -> np.ndarray:
    """Returns their corners."""
    ends, means = costs.ends, [(point.cost, point.utility) for point in points]
    edges = np.unique(np.clip([ends[1], *(cost for cost, _ in means)], *ends))
    corners = np.column_stack([edges.repeat(2)[1:], _best_within(means, edges).repeat(2)[:-1]])
    axes.plot(*corners.T, **{"linewidth": 1.8, "zorder": 3, **look, "marker": ""})
    # Below its cheapest config a method scores 0.
    if corners[0, 0] > ends[0]:
        axes.plot(corners[[0, 0], 0], [0, corners[0, 1]], color=look["color"], lw=0.8, ls=":")
        corners = np.vstack([[corners[0, 0], 0], corners])
    return corners


def draw_points(axes: Axes, curve: Curve, costs: Scale, look: Look, size: float = 6) -> None:
    shade = look["color"]
    for hollow in {curve.dominates(point) for point in curve.points}:
        own = [spot(point, costs) for point in curve.points if curve.dominates(point) == hollow]
        face, order = ("white", 3.5) if hollow else (shade, 4)
        axes.plot(*np.transpose(own), look["marker"], ms=size, mec=shade, mfc=face, zorder=order)


def spot(point: Point, costs: Scale) -> tuple[float, float]:
    return costs.place(point.cost), point.utility


def _best_within(points: Sequence[tuple[float, float]], budgets: np.ndarray) -> np.ndarray:
    costs, utilities = np.array(points).T
    return np.where(costs <= budgets[:, None], utilities, 0).max(axis=1)
