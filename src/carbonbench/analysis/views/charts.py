"""What the frontier's figures and the page's explorer draw, for one task and cost."""

import math
from itertools import groupby

from carbonbench.analysis.axes import Axis
from carbonbench.analysis.ranking import Ranker, Side, ranks_among
from carbonbench.analysis.summary import Chart, Curve, Point, Win
from carbonbench.analysis.views.answers import counts_of
from carbonbench.results.manifest import TaskInfo
from carbonbench.stats.gaps import Pair
from carbonbench.stats.rules import weakest

Pairs = dict[tuple[str, str], Pair]
RankSteps = list[tuple[float, int, int]]


def chart_of(ranker: Ranker, axis: Axis, info: TaskInfo) -> Chart:
    sides, error_rate = ranker.sides((axis.cost,)), ranker.analysis.error_rate
    pairs = ranker.pairs(sides)
    ranked = [method for method, side in sides.items() if not side.reference]
    # Holm's first round: no rank is narrower, and no win surer, than at a scored budget.
    each = error_rate / max(1, len(pairs))
    ranks = _rank_steps(ranked, _wins(pairs, each))
    return Chart(
        task=ranker.panel.task,
        description=info.description,
        utility=info.utility,
        episodes=len(ranker.panel.episodes) * ranker.panel.unit_size,
        unit=ranker.panel.unit,
        counts=counts_of(ranker.panel, axis.cost),
        cost=axis.cost,
        title=axis.title,
        cost_unit=axis.unit,
        span=axis.span,
        budgets=axis.budgets,
        guarantee=weakest(side.sweep.guarantee for side in sides.values()),
        curves=[
            Curve(
                method=method,
                reference=side.reference,
                points=_points(side, axis.cost, error_rate),
                ranks=ranks.get(method, []),
            )
            for method, side in sides.items()
        ],
        wins=_wins(pairs, each, where_both_fit=True),
    )


def _points(side: Side, cost: str, error_rate: float) -> list[Point]:
    sweep, (worst, best) = side.sweep, side.sweep.band(error_rate)
    return [
        Point(
            config=entry.config,
            cost=sweep.costs[index, 0],
            utility=sweep.utilities[index],
            cost_ends=entry.costs[cost].interval(error_rate),
            utility_ends=entry.utility.interval(error_rate),
            worst=(worst.costs[index, 0], worst.utilities[index]),
            best=(best.costs[index, 0], best.utilities[index]),
        )
        for index, entry in enumerate(side.entries)
    ]


def _wins(pairs: Pairs, error_rate: float, where_both_fit: bool = False) -> list[Win]:
    wins = []
    for methods, pair in pairs.items():
        for win in pair.wins(error_rate):
            winner, loser = methods[:: win.winner]
            start = pair.both_fit_from(win) if where_both_fit else win.start
            if start is not None:
                wins.append(Win(winner=winner, loser=loser, start=start, end=win.end))
    return wins


def _rank_steps(methods: list[str], wins: list[Win]) -> dict[str, RankSteps]:
    steps = {}
    for method in methods:
        own = [win for win in wins if method in (win.winner, win.loser)]
        edges = sorted({0.0, *(edge for win in own for edge in (win.start, win.end))} - {math.inf})
        ranks = [(edge, *ranks_among(methods, _held(own, edge))[method]) for edge in edges]
        steps[method] = [next(alike) for _, alike in groupby(ranks, key=lambda step: step[1:])]
    return steps


def _held(wins: list[Win], budget: float) -> list[tuple[str, str]]:
    return [(win.winner, win.loser) for win in wins if win.start <= budget < win.end]
