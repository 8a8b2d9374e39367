"""What all figures share: a title, a key and a caption around their axes, and the axes' ticks.

Lengths are in inches, from measured text, since automatic layout draws a figure several times.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox, Transform

from carbonbench.report.figures.lettering import height_of, width_of, wrapped
from carbonbench.report.figures.palette import GREY
from carbonbench.report.figures.scales import Scale

WIDTH, MARGIN, DPI = 6.75, 0.1, 190
COLUMN = 3.03  # of a paper in two columns: the narrowest of the usual venues'
INNER = WIDTH - 2 * MARGIN
TITLE, LABEL, SMALL = 12, 9, 8  # sizes of text, in points
SAMPLE, _GAP = 0.42, 0.2  # in the key: before a name, and after it
_SHORT_KEY = 4

# A line's properties, or with `facecolor` a bar's.
Look = Mapping[str, Any]


class Titled(Figure):
    """A paper sets the title and the caption itself, so they can be taken off."""

    words: list[str]  # the title, the subtitle and the caption, whole
    surround: list[Text]  # the same, as drawn
    body: Bbox  # the rest

    def bare(self) -> Bbox:
        for text in self.surround:
            text.set_visible(False)
        return self.body


@dataclass(frozen=True)
class Frame:
    figure: Titled
    bottom: float  # of the room for axes

    @property
    def inches(self) -> Transform:
        """Unlike `dpi_scale_trans`, it follows the figure when that is cropped."""
        return Affine2D().scale(*1 / self.figure.get_size_inches()) + self.figure.transFigure

    def axes(self, left: float, up: float, width: float, height: float) -> Axes:
        wide, high = self.figure.get_size_inches()
        axes = self.figure.add_axes(
            (left / wide, (self.bottom + up) / high, width / wide, height / high)
        )
        # Or the ticks are measured to place labels that the axes do not have.
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_label_coords(0, 0)
        return axes

    def write(self, x: float, up: float, text: str, size: float = LABEL, **style: Any) -> Text:
        place = self.inches
        return self.figure.text(x, self.bottom + up, text, size=size, transform=place, **style)

    def write_entry(
        self,
        x: float,
        top: float,
        name: str,
        look: Look,
        size: float = LABEL,
        sample: float = SAMPLE,
    ) -> None:
        """A sample of the look, and its name."""
        long = sample - 0.08
        y, drawn = self.bottom + top - 0.52 * size / 72, {"transform": self.inches, **look}
        if "facecolor" in look:
            self.figure.add_artist(Rectangle((x, y - 0.06), long, 0.12, **drawn))
        else:
            along = [x, x + long / 2, x + long]
            self.figure.add_artist(Line2D(along, [y] * 3, markevery=[1], **drawn))
        self.write(x + sample, top, name, size, va="top")


def framed(
    title: str,
    subtitle: str,
    key: Mapping[str, Look],
    caption: str,
    room: float,
    width: float = WIDTH,
) -> Frame:
    """A figure with `room` in height for its axes."""
    inner, words = width - 2 * MARGIN, [title, subtitle, caption]
    large, size, gap = (TITLE, LABEL, _GAP) if width == WIDTH else (LABEL + 1, SMALL, _GAP / 4)
    title, subtitle = wrapped(title, inner, large, 5), wrapped(subtitle, inner, LABEL)
    caption = wrapped(caption, inner, SMALL, 8)
    # In a paper's column, a long key has two names a line, or it would dwarf the axes.
    sample, across = (0.28, 2) if width < WIDTH and len(key) > _SHORT_KEY else (SAMPLE, 1)
    entries = [(wrapped(n, inner / across - sample - gap, size, 4), key[n]) for n in key]
    column = max((width_of(name, size) for name, _ in entries), default=0) + sample + gap
    count = max(1, int((inner + gap) // column))
    rows = [entries[start : start + count] for start in range(0, len(entries), count)]
    heights = [max(height_of(name, size) for name, _ in row) + 0.04 for row in rows]
    above_key = room + 0.1 + sum(heights)
    above_subtitle = above_key + 0.08 + height_of(subtitle, LABEL)
    top = above_subtitle + 0.04 + height_of(title, large)
    bottom = MARGIN + height_of(caption, SMALL)
    frame = Frame(Titled((width, bottom + top + MARGIN), dpi=DPI), bottom)
    FigureCanvasAgg(frame.figure)
    frame.figure.words = [part for part in words if part]
    frame.figure.body = Bbox([[0, bottom], [width, bottom + above_key + 0.05]])
    frame.figure.surround = [
        frame.write(MARGIN, top, title, large, va="top"),
        frame.write(MARGIN, above_subtitle, subtitle, va="top", color=GREY),
        frame.write(MARGIN, -0.04, caption, SMALL, va="top", color=GREY),
    ]
    for index, row in enumerate(rows):
        up = above_key - sum(heights[:index])
        for place, (name, look) in enumerate(row):
            frame.write_entry(MARGIN + place * column, up, name, look, size, sample)
    return frame


def set_scale(axes: Axes, side: Literal["x", "y"], scale: Scale) -> None:
    axis = axes.xaxis if side == "x" else axes.yaxis
    length = axes.get_window_extent().size["xy".index(side)] / DPI
    axes.set(**{f"{side}scale": "log"} if scale.log else {}, **{f"{side}lim": scale.ends})
    ticks = _apart(scale, length, side)
    axis.set_ticks(ticks, [scale.ticks[tick] for tick in ticks])
    axis.set_ticks([], minor=True)
    if scale.break_at:
        at = scale.share(scale.break_at)
        axes.text(
            at if side == "x" else 0,
            0 if side == "x" else at,
            "//",
            transform=axes.transAxes,
            rotation=0 if side == "x" else 90,
            ha="center",
            va="center",
            size=SMALL,
            color=GREY,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0},
        )


def _apart(scale: Scale, length: float, side: str) -> list[float]:
    """Every tick, or every second or third and so on, so that no two names touch."""

    def clear(one: float, other: float) -> bool:
        names = scale.ticks[one], scale.ticks[other]
        sizes = [width_of(name, SMALL) if side == "x" else height_of(name, SMALL) for name in names]
        return length * (scale.share(other) - scale.share(one)) > sum(sizes) / 2 + 0.1

    zero = [scale.zero_at] if scale.zero_at else []
    ticks = [tick for tick in scale.ticks if all(clear(at, tick) for at in zero)]
    choices = [ticks[::step] for step in range(1, len(ticks) + 2)]
    if scale.log:
        powers = [tick for tick in ticks if f"{tick:e}"[0] == "1"]
        choices[1:1] = [powers] if len(powers) > 1 else []
    kept = next(own for own in choices if all(clear(*pair) for pair in pairwise(own)))
    # A sweep such as 0, 16, 64, 256 is crowded only at its start, and its end needs a name.
    end = [tick for tick in ticks[-1:] if not scale.log and clear(kept[-1], tick)]
    return zero + kept + end
