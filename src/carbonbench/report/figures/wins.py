"""The budgets at which one method surely beats another: a row a winner, a bar a loser."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from carbonbench.analysis.summary import Chart, WinChart
from carbonbench.analysis.wording import percent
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
from carbonbench.report.figures.lettering import height_of, width_of, wrapped
from carbonbench.report.figures.palette import GRID, colour, marker
from carbonbench.report.figures.scales import cost_scale

# In inches. Bars get thinner as they get more, so that all of them fill ALL_BARS at most.
THICKEST, ALL_BARS, WIDEST_NAME, PAD, BETWEEN, TICKS = 0.16, 5.5, 1.5, 0.06, 0.35, 0.3
# The height of each winner's bar for each loser.
Lanes = dict[tuple[str, str], float]


def win_figure(wins: WinChart, methods: Sequence[str], confidence: float) -> Titled:
    pairs = {(win.winner, win.loser) for chart in wins.charts for win in chart.wins}
    losers = {w: own for w in methods if (own := [m for m in methods if (w, m) in pairs])}
    names = {winner: wrapped(f"{winner} beats", WIDEST_NAME, LABEL) for winner in losers}
    lane = min(THICKEST, ALL_BARS / len(pairs))
    lanes, borders = Lanes(), [0.0]
    for winner in reversed(losers):
        bars = lane * len(losers[winner])
        height = max(bars, height_of(names[winner], LABEL)) + 2 * PAD
        top = borders[-1] + (height + bars - lane) / 2
        lanes |= {(winner, m): top - lane * place for place, m in enumerate(losers[winner])}
        borders.append(borders[-1] + height)
    left = MARGIN + max(width_of(name, LABEL) for name in names.values())
    step = (MARGIN + INNER - left - 0.1) / len(wins.charts)
    labels = [wrapped(chart.title, step - 0.1, SMALL, 4) for chart in wins.charts]
    below = TICKS + max(height_of(label, SMALL) for label in labels) + PAD
    frame = framed(
        f"{wins.task}: where one method surely beats another",
        "A bar spans the budgets at which its row's method beats the method of its colour.",
        {
            method: {"color": colour(index), "marker": marker(index), "linewidth": 3}
            for index, method in enumerate(methods)
            if any(method in own for own in losers.values())
        },
        f"Budgets are mean costs per {wins.charts[0].unit}, on log scales. All bars hold at "
        f"{percent(confidence)} confidence together, so a close pair may have none. A "
        "method that is over the budget is not counted as beaten.",
        below + borders[-1],
    )
    for place, winner in enumerate(reversed(losers)):
        middle = below + (borders[place] + borders[place + 1]) / 2
        frame.write(left, middle, names[winner], ha="right", va="center")
    for place, chart in enumerate(wins.charts):
        x, width = left + place * step + 0.6 * BETWEEN, step - BETWEEN
        axes = frame.axes(x, below, width, borders[-1])
        _draw_bars(axes, chart, methods, lanes, lane)
        axes.hlines(borders[1:], *axes.get_xlim(), color=GRID, linewidth=0.8, zorder=1)
        axes.set(ylim=(0, borders[-1]), yticks=[])
        axes.grid(axis="x", color=GRID, linewidth=0.5)
        frame.write(x + width / 2, below - TICKS, labels[place], SMALL, ha="center", va="top")
    return frame.figure


def _draw_bars(axes: Axes, chart: Chart, methods: Sequence[str], lanes: Lanes, lane: float) -> None:
    scale, thick = cost_scale(chart), 72 * lane
    set_scale(axes, "x", scale)
    for loser in dict.fromkeys(win.loser for win in chart.wins):
        index, lost = methods.index(loser), [win for win in chart.wins if win.loser == loser]
        heights = [lanes[win.winner, loser] for win in lost]
        lefts, rights = zip(*(map(scale.place, (win.start, win.end)) for win in lost), strict=True)
        axes.hlines(heights, lefts, rights, colors=colour(index), linewidth=0.5 * thick, zorder=2)
        look: Look = {"color": colour(index), "ms": 0.65 * thick, "mew": 0, "clip_on": False}
        axes.plot(lefts, heights, marker(index), **look)
