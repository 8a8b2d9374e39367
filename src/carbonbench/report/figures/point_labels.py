"""Names points on a chart, wherever a name fits without touching anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.transforms import Bbox

from carbonbench.report.figures.lettering import height_of, width_of

# From a point to its name, in typographic points, in order of preference.
OFFSETS = [(-4, 5), (4, -6), (0, 8), (4, 6), (-4, -6), (-8, 0), (8, 0), (0, -8)]
# Further off, with a line to the point.
DISTANT = [(x, y) for y in (14, -14, 25, -25, 36, -36) for x in (-10, 10, 0)]
MARKER_RADIUS, CLEARANCE = 4.5, 11
MAX_LABELS, SIZE = 60, 8
INK = 0.7  # darkens a colour, since the pale ones make faint text


@dataclass(frozen=True)
class Label:
    text: str
    at: tuple[float, float]
    colour: str
    needed: bool = False  # and so may stand further off, where points crowd


def place_labels(
    axes: Axes, labels: Sequence[Label], points: np.ndarray, lines: Sequence[np.ndarray]
) -> None:
    """`points` and `lines`, in data coordinates, are to be kept clear. Earlier labels go first."""
    to_pixels, scale = axes.transData.transform, axes.figure.dpi / 72
    spots = to_pixels(points)
    taken = [Bbox([at, at]).padded(MARKER_RADIUS * scale) for at in spots]
    for line in lines:
        for ends in pairwise(to_pixels(line)):
            taken.append(Bbox(np.sort(ends, axis=0)).padded(1.5 * scale))
    frame, names = axes.get_window_extent(), list[Bbox]()
    # Of configs on one spot, only the first is named.
    firsts = {label.at: label for label in reversed(labels) if label.text}
    for label in [label for label in labels if firsts.get(label.at) is label][:MAX_LABELS]:
        size = np.array([width_of(label.text, SIZE), height_of(label.text, SIZE)]) * 72 * scale
        own = to_pixels(label.at)
        others = spots[np.abs(spots - own).max(axis=1) > 0.5]
        for choice, offset in enumerate(np.array(OFFSETS + DISTANT * label.needed)):
            corner = own + offset * scale + (np.sign(offset) - 1) / 2 * size
            box = Bbox([corner, corner + size])
            inside = frame.contains(*box.min) and frame.contains(*box.max)
            # A name that lies as near to another point would be read as that one's.
            away = np.hypot(*np.maximum(0, np.maximum(box.min - others, others - box.max)).T)
            distant, end = choice >= len(OFFSETS), own + offset * scale
            way = Bbox(np.sort([own, end], axis=0))
            clear = not way.count_overlaps(names) if distant else (away > CLEARANCE * scale).all()
            if inside and clear and not box.count_overlaps(taken + names):
                axes.annotate(
                    label.text,
                    label.at,
                    tuple(offset),
                    textcoords="offset points",
                    color=np.multiply(to_rgb(label.colour), INK),
                    size=SIZE,
                    ha=("right", "center", "left")[np.sign(offset[0]) + 1],
                    va=("top", "center", "bottom")[np.sign(offset[1]) + 1],
                )
                names.append(box.padded(2 * scale))
                if distant:
                    taken.append(way)
                    pointer = axes.transData.inverted().transform([own, end])
                    axes.plot(*pointer.T, color=label.colour, linewidth=0.6, zorder=2.5)
                break
