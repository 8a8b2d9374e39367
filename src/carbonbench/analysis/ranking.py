"""Methods side by side: their scores, their verdicts and their ranks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from carbonbench.analysis.axes import ScoreQuestion
from carbonbench.analysis.reading.panels import ConfigResult, Panel, pooled
from carbonbench.stats.frontier import on_frontier
from carbonbench.stats.gaps import Pair
from carbonbench.stats.outlook import Outlook
from carbonbench.stats.ranks import disjoint, holm, rank_intervals
from carbonbench.stats.scores import Score
from carbonbench.stats.settings import Analysis
from carbonbench.stats.sweeps import Sweep

OVERALL = "overall"  # the name of the mixture of all tasks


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


@dataclass(eq=False)
class Ranking:
    """One question on one panel. A verdict is 1 if the pair's first method wins, -1 or 0."""

    panel: Panel
    question: ScoreQuestion
    sides: dict[str, Side]
    pairs: dict[tuple[str, str], Pair]
    error_rate: float
    verdicts: dict[tuple[str, str], int] = field(default_factory=dict)
    holm_rate: float = 0.0  # of the first round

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
        return rank_intervals(ranked, self.wins)

    def score_of(self, method: str) -> tuple[float, float, float]:
        """With its interval."""
        score, sweep = self.question.score, self.sides[method].sweep
        return sweep.value(score), *sweep.interval(score, self.error_rate)

    def prospect(self, a: str, b: str) -> tuple[float, float, float]:
        """For an undecided pair: its paired t interval, and the episodes that would decide it."""
        low, high, units = self.outlook.of(self.pairs[a, b], self.error_rate, self.holm_rate)
        return low, high, units * self.panel.unit_size

    def chosen(self, method: str) -> list[ConfigResult]:
        """The configs that the method's score rests on, cheapest first."""
        side = self.sides[method]
        used = np.flatnonzero(self.outlook.shares(side.sweep))
        return [side.entries[i] for i in sorted(used, key=lambda i: side.sweep.costs[i, 0])]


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
        rankings, error_rate = [], self.analysis.error_rate
        for question in questions:
            sides = self.sides(question.costs, question.score)
            rankings.append(Ranking(self.panel, question, sides, self.pairs(sides), error_rate))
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
        return {(a, b): self.pair(sides[a], sides[b]) for a, b in combinations(ranked, 2)}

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


def decide(rankings: Sequence[Ranking], analysis: Analysis) -> list[Ranking]:
    """Gives every pair its verdict, with one correction for each family."""
    depth = ["study", "task", "cost", "score"].index(analysis.holm_family)
    families: dict[tuple, list[tuple[Ranking, tuple[str, str]]]] = {}
    for ranking in rankings:
        family = (ranking.panel, ranking.question.name, ranking.question)[:depth]
        families.setdefault(family, []).extend((ranking, methods) for methods in ranking.pairs)
    for members in filter(None, families.values()):
        error_rate = analysis.error_rate
        pairs = [(ranking.pairs[methods], ranking.question.score) for ranking, methods in members]
        if analysis.ranking == "overlap":
            verdicts = [_by_overlap(*pair, error_rate) for pair in pairs]
        else:
            verdicts = holm([partial(pair.verdict, score) for pair, score in pairs], error_rate)
            error_rate /= len(verdicts)
        for (ranking, methods), verdict in zip(members, verdicts, strict=True):
            ranking.verdicts[methods], ranking.holm_rate = verdict, error_rate
    return list(rankings)


def _by_overlap(pair: Pair, score: Score, error_rate: float) -> int:
    above = disjoint(pair.a.interval(score, error_rate), pair.b.interval(score, error_rate))
    return 0 if pair.gap(score) == 0 else -above if score.lower_wins else above
