"""One task of each study: its configs and ranks side by side, paired where the episodes match."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Literal

import numpy as np

from carbonbench.analysis.axes import ScoreQuestion
from carbonbench.analysis.ranking import Ranker, Ranking, decide
from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.analysis.tables.words import costs_of
from carbonbench.audit.compare import differences
from carbonbench.audit.compare.differences import OTHER_RUNS, cost_flags
from carbonbench.audit.compare.findings import (
    ComparedConfig,
    ConfigPair,
    CostPair,
    MeanWithInterval,
    MethodRank,
    RankPair,
    Ranks,
    StudyGap,
    Swap,
    TaskPair,
)
from carbonbench.audit.compare.matching import matched_configs
from carbonbench.audit.compare.side import ComparedStudy
from carbonbench.results.manifest import TaskInfo
from carbonbench.stats.means import Mean, aligned
from carbonbench.stats.rules import Rule, utility_rule
from carbonbench.stats.settings import Analysis
from carbonbench.stats.units import episode_order

Side = Literal["a", "b"]
Row = tuple[ConfigResult, ConfigResult, Side | None]  # with the side whose best config stands in


def across_tracks(a: ComparedStudy, b: ComparedStudy) -> bool:
    """A study that does not say is closed, as a log's row is."""
    return (a.track == "open") != (b.track == "open")


@dataclass(frozen=True)
class TaskComparison:
    a: ComparedStudy
    b: ComparedStudy
    panels: tuple[Panel, Panel]
    error_rate: float

    def compared(self) -> TaskPair:
        a, b, (first, second) = self.a, self.b, self.panels
        matches = matched_configs(a, b, self.panels)
        matched = {entry for pair in matches for entry in pair}
        only_a, only_b = ([e for e in p.entries if e not in matched] for p in self.panels)
        rows: list[Row] = [(*pair, None) for pair in matches]
        if self._places and not across_tracks(a, b):
            rows += [(best, e, "a") for best in self._best(0) for e in only_b]
            # Two bests that each lack a counterpart meet once.
            met = {row[:2] for row in rows}
            rows += [
                (e, best, "b") for best in self._best(1) for e in only_a if (e, best) not in met
            ]
        found = list(differences.of_tasks(a, b, (first.task, second.task)))
        found += [d for pair in matches for d in differences.of_configs(a, b, pair)]
        return TaskPair(
            a=first.task,
            b=second.task,
            differences=differences.stated(found, a, b),
            unit=first.unit,
            n_a=len(first.episodes),
            n_b=len(second.episodes),
            n_paired=len(self._places[0]) if self._places else 0,
            not_paired=self._obstacle,
            configs=[self._pair(row, self.error_rate / len(rows)) for row in rows],
            only_a=[entry.name for entry in only_a],
            only_b=[entry.name for entry in only_b],
            ranks=_ranks(a, b, self.panels, matches),
        )

    @cached_property
    def _infos(self) -> tuple[TaskInfo, TaskInfo]:
        return self.a.manifest.task(self.panels[0].task), self.b.manifest.task(self.panels[1].task)

    @cached_property
    def _shared(self) -> list[tuple[int, int]]:
        own, other = self.a.contents[self.panels[0].task], self.b.contents[self.panels[1].task]
        return [(place, other[content]) for content, place in own.items() if content in other]

    @cached_property
    def _obstacle(self) -> str | None:
        utilities = [info.utility for info in self._infos if info.utility != TaskInfo().utility]
        if not all(panel.entries for panel in self.panels):
            return "a study excluded every episode"
        if not (self.a.contents[self.panels[0].task] and self.b.contents[self.panels[1].task]):
            return "a log has no `episode_hash`"
        if len(set(utilities)) > 1:
            return f"the utilities are {' and '.join(utilities)}"
        return None if self._shared else f"no {self.panels[0].unit} is in both"

    @cached_property
    def _rule(self) -> Rule:
        """Betting, unless the studies agree on another interval, or one may have stopped early."""
        raced = any(info.raced for info in self._infos)
        own, other = (utility_rule(side.manifest.analysis, raced) for side in (self.a, self.b))
        if own == other:
            return own
        anytime = "anytime" in (own.kind, other.kind)
        return utility_rule(Analysis(interval="anytime" if anytime else "betting"), raced)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray] | None:
        """In each panel, the units that both have, in the order that the bounds need."""
        if self._obstacle:
            return None
        ids = [self.panels[0].episodes[place] for place, _ in self._shared]
        order = episode_order(ids, self._rule.kind == "anytime" or self._rule.raced)
        first, second = np.array(self._shared)[order].T
        return first, second

    def _on_shared(self, mean: Mean, side: int) -> Mean:
        """On those of the shared units that it has, numbered by their order. Else on its own."""
        if not self._places:
            return mean
        values = np.full(len(self.panels[side].episodes), np.nan)
        values[mean.units] = mean.values
        values = values[self._places[side]]
        units = np.flatnonzero(~np.isnan(values))
        return Mean(values[units], mean.rule, units=units)

    def _in_pair(self, first: Mean, second: Mean) -> tuple[Mean, Mean, bool]:
        """On the units that both have, if there are any, and whether there are."""
        if self._places:
            own, other = aligned([self._on_shared(first, 0), self._on_shared(second, 1)])
            if own.size:
                return own, other, True
        return first, second, False

    def _ranked(self, side: int) -> list[ConfigResult]:
        return [entry for entry in self.panels[side].entries if not entry.reference]

    def _best(self, side: int) -> list[ConfigResult]:
        """One config, or none if all are references."""
        means = {entry: self._on_shared(entry.utility, side) for entry in self._ranked(side)}
        return sorted((e for e in means if means[e].size), key=lambda e: -means[e].value)[:1]

    def _pair(self, row: Row, error_rate: float) -> ConfigPair:
        first, second, best_of = row
        if best_of:
            # It was picked by these same results, so the bound has to hold for every candidate.
            error_rate /= len(self._ranked("ab".index(best_of)))
        own, other, paired = self._in_pair(first.utility, second.utility)
        if paired:
            own, other = Mean(own.values, self._rule), Mean(other.values, self._rule)
        return ConfigPair(
            a=self._member(first, own),
            b=self._member(second, other),
            best_of=best_of,
            gap=self._gap(first, second, other.minus(own), error_rate) if paired else None,
            costs=self._costs(first, second),
        )

    def _member(self, entry: ConfigResult, mean: Mean) -> ComparedConfig:
        low, high = mean.interval(self.error_rate)
        utility = MeanWithInterval(value=mean.value, lo=low, hi=high)
        return ComparedConfig(
            method=entry.method, config=entry.config, name=entry.name, utility=utility
        )

    def _gap(
        self, first: ConfigResult, second: ConfigResult, gap: Mean, error_rate: float
    ) -> StudyGap:
        low, high = gap.interval(error_rate)
        t_low, t_high = Mean(gap.values, replace(gap.rule, kind="t")).interval(self.error_rate)
        verdict: Side | Literal["undecided"] = "b" if low > 0 else "a" if high < 0 else "undecided"
        ranked = not (across_tracks(self.a, self.b) or first.reference or second.reference)
        return StudyGap(
            value=gap.value,
            lo=low,
            hi=high,
            n=gap.size,
            guarantee=gap.guarantee,
            verdict=verdict if ranked else None,
            approx_t_lo=t_low,
            approx_t_hi=t_high,
        )

    def _costs(self, first: ConfigResult, second: ConfigResult) -> dict[str, CostPair]:
        shapes = [(info.description, info.dataset.content_hash) for info in self._infos]
        other_work = ["different tasks"] * (not self._places and shapes[0] != shapes[1])
        found = {}
        for cost in (axis.cost for side in (self.a, self.b) for axis in side.plan.axes):
            if cost in first.costs and cost in second.costs:
                flags = [*other_work, *cost_flags(cost, self.a, self.b, (first, second))]
                own, other, _ = self._in_pair(first.costs[cost], second.costs[cost])
                found[cost] = CostPair(
                    a=own.value,
                    b=other.value,
                    comparable=flags in ([], [OTHER_RUNS]),
                    flags=flags,
                )
        return found


def _ranks(
    a: ComparedStudy,
    b: ComparedStudy,
    panels: tuple[Panel, Panel],
    configs: list[tuple[ConfigResult, ConfigResult]],
) -> Ranks | None:
    """Each study's own, by a score that leads in both if there is one. Nothing is ranked anew."""
    if not (a.plan.leading and b.plan.leading):
        return None
    asked = a.plan.leading, b.plan.leading
    shared = [q for q in asked if q in a.plan.questions and q in b.plan.questions]
    first = _ranking(a, panels[0], shared[0] if shared else asked[0])
    second = _ranking(b, panels[1], shared[0] if shared else asked[1])
    own, other = _standings(first), _standings(second)
    names = {name: name for name in own if name in other}
    for x, y in ((x.method, y.method) for x, y in configs):
        if x in own and y in other and x not in names and y not in names.values():
            names[x] = y
    methods = [RankPair(a=own[name], b=other.get(names.get(name, ""))) for name in own]
    methods += [RankPair(a=None, b=other[name]) for name in other if name not in names.values()]
    swaps = [
        Swap(
            leads_in_a=x,
            leads_in_b=y,
            certain=(x, y) in first.wins and (names[y], names[x]) in second.wins,
        )
        for x, y in permutations(names, 2)
        if _merit(first, x) > _merit(first, y)
        and _merit(second, names[x]) < _merit(second, names[y])
    ]
    scores = _named(first.question), _named(second.question)
    return Ranks(score_a=scores[0], score_b=scores[1], methods=methods, swaps=swaps)


def _ranking(side: ComparedStudy, panel: Panel, question: ScoreQuestion) -> Ranking:
    """Under the study's own correction, which may span other scores and tasks."""
    analysis = side.manifest.analysis
    panels = side.panels if analysis.holm_family == "study" else [panel]
    questions = [question] if analysis.holm_family == "score" else side.plan.questions
    results = decide([r for p in panels for r in Ranker(p, analysis).rankings(questions)], analysis)
    return next(r for r in results if r.panel is panel and r.question == question)


def _merit(result: Ranking, method: str) -> float:
    score = result.question.score
    return result.sides[method].sweep.value(score) * (-1 if score.lower_wins else 1)


def _standings(result: Ranking) -> dict[str, MethodRank]:
    """The best first."""
    return {
        method: MethodRank(
            method=method,
            score=result.sides[method].sweep.value(result.question.score),
            rank_lo=result.ranks[method][0],
            rank_hi=result.ranks[method][1],
            feasible=result.fits(method),
            needs=costs_of(result.needs(method)),
        )
        for method in sorted(result.ranks, key=lambda method: -_merit(result, method))
    }


def _named(question: ScoreQuestion) -> str:
    if not question.name:
        return question.score.metric
    limits = question.limits if question.at is None else f"at {question.at:g}"
    return f"{question.score.metric} of {question.name}, {limits}"
