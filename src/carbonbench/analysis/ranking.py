"""Methods side by side: their scores, their verdicts and their ranks."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from carbonbench.analysis.axes import ScoreQuestion
from carbonbench.analysis.reading.panels import ConfigResult, Panel, pooled
from carbonbench.stats.best import best_set
from carbonbench.stats.frontier import on_frontier
from carbonbench.stats.gaps import Pair
from carbonbench.stats.outlook import Outlook
from carbonbench.stats.ranks import disjoint, holm_p_values, holm_rounds, rank_intervals
from carbonbench.stats.scores import Score
from carbonbench.stats.settings import Analysis
from carbonbench.stats.sweeps import Sweep

OVERALL = "overall"  # the name of the mixture of all tasks
LEAST_P_VALUE = 1e-6
Member = tuple["Ranking", tuple[str, str]]


class Gap(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Side:
    """The configs that stand for a method in one score, in the sweep's order."""

    entries: list[ConfigResult]
    sweep: Sweep
    reference: bool

    @cached_property
    def backbones(self) -> set[str]:
        return {entry.backbone for entry in self.entries if entry.backbone}

    @cached_property
    def runs(self) -> set[str]:
        return {run for entry in self.entries for run in entry.runs}

    @cached_property
    def tokenizers(self) -> set[str]:
        return {tokenizer for entry in self.entries for tokenizer in entry.tokenizers}


@dataclass(frozen=True)
class Contenders:
    """The configs that may have the highest utility, highest first, out of `among`.

    Taking the `cheapest` loses at most `loss`.
    """

    entries: list[ConfigResult]
    among: int
    cheapest: ConfigResult | None
    loss: float


@dataclass(eq=False)
class Ranking:
    """One question on one panel. A verdict is 1 if the pair's first method wins, -1 or 0."""

    panel: Panel
    question: ScoreQuestion
    sides: dict[str, Side]
    pairs: dict[tuple[str, str], Pair]
    error_rate: float
    compare_to: str | None = None
    verdicts: dict[tuple[str, str], int] = field(default_factory=dict)
    holm_rate: float = 0.0  # of the first round
    family: "_Family | None" = None  # the pairs that share its correction, if there is one

    @cached_property
    def outlook(self) -> Outlook:
        return Outlook(self.question.score)

    @cached_property
    def wins(self) -> set[tuple[str, str]]:
        """Each winner with its loser."""
        return {(a, b) if sign > 0 else (b, a) for (a, b), sign in self.verdicts.items() if sign}

    @cached_property
    def ranks(self) -> dict[str, tuple[int, int]]:
        ranked = [method for method, side in self.sides.items() if not side.reference]
        return ranks_among(ranked, self.wins, self.compare_to)

    @cached_property
    def contenders(self) -> Contenders:
        """Within the budget of a score that has one."""
        entries = [entry for side in self.sides.values() for entry in side.entries]
        return _contenders(entries, self.error_rate, self.question.costs, self.question.score.at)

    def tests(self, a: str, b: str) -> bool:
        """Whether the two are a pair, in either order."""
        return (a, b) in self.pairs or (b, a) in self.pairs

    def p_value(self, a: str, b: str) -> float | None:
        return self.family.p_values[self, (a, b)] if self.family else None

    def score_of(self, method: str) -> tuple[float, float, float]:
        """With its interval."""
        score, sweep = self.question.score, self.sides[method].sweep
        return sweep.value(score), *sweep.interval(score, self.error_rate)

    def gap(self, a: str, b: str) -> Gap:
        """a's score less b's, with the interval that the verdict rests on: it holds 0 exactly
        where the pair is undecided."""
        if (a, b) not in self.pairs:
            value, low, high = self.gap(b, a)
            return Gap(0.0 - value, 0.0 - high, 0.0 - low)
        pair, score = self.pairs[a, b], self.question.score
        if self.family:
            low, high = pair.interval(score, self.family.rates[self, (a, b)])
        else:
            (_, *own), (_, *other) = self.score_of(a), self.score_of(b)
            low, high = np.fmax(own[0] - other[1], -np.inf), np.fmin(own[1] - other[0], np.inf)
        if not self.verdicts[a, b]:  # A lead that is mere rounding decides nothing.
            low, high = min(low, 0.0), max(high, 0.0)
        return Gap(pair.gap(score), float(low), float(high))

    def episodes_to_decide(self, a: str, b: str) -> float:
        """Of an undecided pair, in either order. Infinite where more are unlikely to."""
        return self.prospect(*((a, b) if (a, b) in self.pairs else (b, a)))[2]

    def fits(self, method: str) -> bool:
        """Whether a config of it is within the budget, or reaches the target."""
        sweep = self.sides[method].sweep
        return self.question.score.feasible(sweep.costs, sweep.utilities)

    def needs(self, method: str) -> dict[str, float]:
        """Of a method that is over the budget: the mean costs of its config that comes nearest."""
        costs, limits = self.question.costs, self.question.score.limits
        if not limits or self.fits(method):
            return {}
        entries = having(self.panel.by_method()[method], costs)
        bills = np.array([[entry.costs[cost].value for cost in costs] for entry in entries])
        nearest = (bills / np.maximum(limits, 1e-100)).max(axis=1).argmin()
        return dict(zip(costs, bills[nearest].tolist(), strict=True))

    def prospect(self, a: str, b: str) -> tuple[float, float, float]:
        """For an undecided pair: its paired t interval, and the episodes that would decide it."""
        low, high, units = self.outlook.of(self.pairs[a, b], self.error_rate, self.holm_rate)
        return low, high, units * self.panel.unit_size

    def chosen(self, method: str) -> list[ConfigResult]:
        """The configs that the method's score rests on, cheapest first."""
        side = self.sides[method]
        used = np.flatnonzero(self.outlook.shares(side.sweep))
        return [side.entries[i] for i in sorted(used, key=lambda i: tuple(side.sweep.costs[i, :1]))]


def ranks_among(
    methods: Collection[str], wins: Collection[tuple[str, str]], hub: str | None = None
) -> dict[str, tuple[int, int]]:
    """What beats the `hub`, which may not be ranked itself, also beats what the hub beats."""
    above, below = [a for a, b in wins if b == hub], [b for a, b in wins if a == hub]
    every = {*wins, *product(above, below)}
    return rank_intervals(list(methods), (win for win in every if set(win) <= set(methods)))


def _contenders(
    entries: Sequence[ConfigResult],
    error_rate: float,
    costs: Sequence[str] = (),
    budget: Sequence[float] = (),
    priced_by: str | None = None,
) -> Contenders:
    ranked = [entry for entry in entries if not entry.reference]
    prices = [e.costs[priced_by].value if priced_by in e.costs else math.inf for e in ranked]
    found = best_set(sweep_of(ranked, costs), error_rate, budget, None if costs else prices)
    members = sorted((ranked[index] for index in found.members), key=lambda e: -e.utility.value)
    cheapest = None if found.cheapest is None else ranked[found.cheapest]
    return Contenders(members, len(ranked), cheapest, found.loss)


def sweep_of(
    entries: Sequence[ConfigResult], costs: Sequence[str], quantile: float | None = None
) -> Sweep:
    means = [[entry.costs[cost] for cost in costs] for entry in entries]
    return Sweep([entry.utility for entry in entries], means, len(costs), quantile)


def having(entries: Sequence[ConfigResult], costs: Sequence[str]) -> list[ConfigResult]:
    return [entry for entry in entries if all(cost in entry.costs for cost in costs)]


class Ranker:
    """Hands out each sweep and pair once, so that all scores share their bounds."""

    def __init__(self, panel: Panel, analysis: Analysis) -> None:
        self.panel, self.analysis = panel, analysis
        on_dev = panel.dev.entries if panel.dev and analysis.choose_knobs_on == "dev" else []
        self._dev = {entry.key: entry for entry in on_dev}
        self._sweeps: dict[tuple, Sweep] = {}
        self._pairs: dict[tuple[Sweep, Sweep], Pair] = {}

    def rankings(self, questions: Sequence[ScoreQuestion]) -> list[Ranking]:
        """With no verdicts yet: `decide` gives them to a whole family at once."""
        rankings, settings = [], (self.analysis.error_rate, self.analysis.compare_to)
        for question in questions:
            sides = self.sides(question.costs, question.score)
            rankings.append(Ranking(self.panel, question, sides, self.pairs(sides), *settings))
        return rankings

    def sides(self, costs: tuple[str, ...], score: Score | None = None) -> dict[str, Side]:
        """Each method with a config on these costs. With no `score`, for all budgets at once."""
        known = {method: having(own, costs) for method, own in self.panel.by_method().items()}
        return {method: self.side(own, costs, score) for method, own in known.items() if own}

    def side(
        self, entries: list[ConfigResult], costs: tuple[str, ...], score: Score | None
    ) -> Side:
        robust = score is not None and score.metric == "quantile_at_budget"
        quantile, reference = self.analysis.quantile if robust else None, entries[0].reference
        on_dev = having([self._dev[e.key] for e in entries if e.key in self._dev], costs)
        if len(entries) > 1 and on_dev:
            dev = self._sweep(on_dev, costs, quantile)
            picked = (score.shares if score else on_frontier)(dev.costs, dev.utilities)
            keys = {on_dev[index].key for index in np.flatnonzero(picked)}
            entries = [entry for entry in entries if entry.key in keys]
        return Side(entries, self._sweep(entries, costs, quantile), reference)

    def pairs(self, sides: dict[str, Side]) -> dict[tuple[str, str], Pair]:
        ranked = [method for method, side in sides.items() if not side.reference]
        asked: Iterable[tuple[str, str]] = combinations(ranked, 2)
        if own := self.analysis.compare_to:
            asked = ((own, other) for other in ranked if other != own and own in sides)
        return {(a, b): self.pair(sides[a], sides[b]) for a, b in asked}

    def contenders(self, priced_by: str | None) -> Contenders:
        """Of all configs, whatever they cost."""
        return _contenders(self.panel.entries, self.analysis.error_rate, priced_by=priced_by)

    def pair(self, a: Side, b: Side) -> Pair:
        if (a.sweep, b.sweep) not in self._pairs:
            self._pairs[a.sweep, b.sweep] = Pair(a.sweep, b.sweep)
        return self._pairs[a.sweep, b.sweep]

    def _sweep(
        self, entries: list[ConfigResult], costs: tuple[str, ...], quantile: float | None
    ) -> Sweep:
        key = (tuple(entries), costs, quantile)
        if key not in self._sweeps:
            self._sweeps[key] = sweep_of(entries, costs, quantile)
        return self._sweeps[key]


class StudyRankings:
    """Every task's rankings, and those of their mixture, under one rule for failures."""

    def __init__(
        self, panels: list[Panel], questions: list[ScoreQuestion], analysis: Analysis
    ) -> None:
        self._questions, self._analysis = questions, analysis
        self.scored = [panel for panel in panels if panel.entries]
        self.mixture = pooled(self.scored, OVERALL, analysis) if len(self.scored) > 1 else None
        self.rankers: dict[Panel, Ranker] = {}
        self.by_task = self._decided(panels)
        self.overall = self._decided([self.mixture] if self.mixture else [])

    def on(self, panel: Panel) -> list[Ranking]:
        """Any panel but a task's or the mixture's is ranked now, and corrected by itself."""
        if panel in self.rankers:
            return [r for r in (*self.by_task, *self.overall) if r.panel is panel]
        return decide(Ranker(panel, self._analysis).rankings(self._questions), self._analysis)

    def _decided(self, panels: list[Panel]) -> list[Ranking]:
        self.rankers |= {panel: Ranker(panel, self._analysis) for panel in panels}
        asked = [r for panel in panels for r in self.rankers[panel].rankings(self._questions)]
        return decide(asked, self._analysis)


class _Family:
    """The pairs that share one Holm correction."""

    def __init__(self, members: list[Member], analysis: Analysis) -> None:
        self._members, self._analysis = members, analysis
        comparisons = [partial(r.pairs[own].verdict, r.question.score) for r, own in members]
        self.verdicts, rates = holm_rounds(comparisons, analysis.error_rate)
        self.rates = dict(zip(members, rates, strict=True))

    @cached_property
    def p_values(self) -> dict[Member, float]:
        """They take several times the work of the verdicts, and only some tables have them."""
        analysis = self._analysis
        finest = 2 / analysis.resamples if analysis.interval == "bootstrap" else LEAST_P_VALUE
        margins = [partial(r.pairs[own].margin, r.question.score) for r, own in self._members]
        found = holm_p_values(margins, self.verdicts, analysis.error_rate, finest)
        return dict(zip(self._members, found, strict=True))


def decide(rankings: Sequence[Ranking], analysis: Analysis) -> list[Ranking]:
    """Gives every pair its verdict, with one correction for each family."""
    depth = ["study", "task", "cost", "score"].index(analysis.holm_family)
    families: dict[tuple, list[Member]] = {}
    for ranking in rankings:
        key = (ranking.panel, ranking.question.name, ranking.question)[:depth]
        families.setdefault(key, []).extend((ranking, methods) for methods in ranking.pairs)
    for members in filter(None, families.values()):
        family, rate = None, analysis.error_rate
        if analysis.ranking == "overlap":
            verdicts = [_by_overlap(r.pairs[own], r.question.score, rate) for r, own in members]
        else:
            family = _Family(members, analysis)
            verdicts, rate = family.verdicts, rate / len(members)
        for (ranking, methods), verdict in zip(members, verdicts, strict=True):
            ranking.verdicts[methods], ranking.holm_rate, ranking.family = verdict, rate, family
    return list(rankings)


def _by_overlap(pair: Pair, score: Score, error_rate: float) -> int:
    above = disjoint(pair.a.interval(score, error_rate), pair.b.interval(score, error_rate))
    return 0 if pair.gap(score) == 0 else -above if score.lower_wins else above
