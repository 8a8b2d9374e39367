"""What a task's report opens with: the answer in plain words, and one table of all configs."""

from collections.abc import Iterator, Sequence

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.axes import UTILITY_ALONE, Axis
from carbonbench.analysis.ranking import LEAST_P_VALUE, Contenders, Ranking
from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.analysis.reading.waiting import if_idle, is_disturbed
from carbonbench.analysis.summary import BestAtBudget, ConfigLine, Overview
from carbonbench.analysis.tables.words import DASH
from carbonbench.analysis.views.answers import described
from carbonbench.analysis.wording import (
    DISTURBED,
    amount,
    capitalised,
    config_name,
    in_units,
    joined,
    knob_texts,
    percent,
    share,
    uncapitalised,
    utility_name,
    with_interval,
)
from carbonbench.core.errors import counted
from carbonbench.results.manifest import TaskInfo

_MOST_COSTS = 3
_MUCH_LOST = 0.05  # beyond which "may be as good" mostly says that there are few episodes


def overview_of(panel: Panel, info: TaskInfo, study: AnalysedLog) -> Overview:
    view, rankings = _View(panel, utility_name(info.utility), study), study.rankings.on(panel)
    headline, *sentences = view.answer()
    alone = next((ranking for ranking in rankings if ranking.question == UTILITY_ALONE), None)
    return Overview(
        task=panel.task,
        description=described(panel, info, study.plan.cost),
        headline=headline,
        sentences=[*sentences, *(_against_each(alone, view.utility) if alone else ())],
        header=["Config", capitalised(view.utility), *(a.title for a in view.axes), "Verdict"],
        lines=list(view.lines()),
        caption=view.caption(),
        best_at_budgets=[
            BestAtBudget(
                cost=ranking.question.name,
                budget=ranking.question.at,
                methods=list(dict.fromkeys(e.method for e in ranking.contenders.entries)),
            )
            for ranking in rankings
            if ranking.question.score.metric == "acc_at_budget"
            if ranking.sides and ranking.question.at is not None
        ],
    )


class _View:
    def __init__(self, panel: Panel, utility: str, study: AnalysedLog) -> None:
        self.utility, self._panel, self._study = utility, panel, study
        cost = study.plan.cost
        self._best: Contenders = study.rankings.rankers[panel].contenders(cost)
        axes = [a for a in study.plan.axes if any(a.cost in e.costs for e in panel.entries)]
        spent = {c for entry in panel.entries for c, mean in entry.costs.items() if mean.value}
        telling = [axis for axis in axes if axis.cost in (cost, *spent)]
        self.axes = sorted(telling, key=lambda axis: axis.cost != cost)[:_MOST_COSTS]
        # CO2 is never shown without the Joules that it was derived from.
        if any(axis.cost == "co2_g" for axis in self.axes):
            self.axes += [a for a in axes if a.cost == "joules" and a not in self.axes]
        self._axis = next((axis for axis in axes if axis.cost == cost), None)
        self._entries = sorted(
            panel.entries,
            key=lambda e: (e not in self._best.entries, e.reference, -e.utility.value),
        )
        # Of equals, the cheapest leads.
        if (cheapest := self._best.cheapest) and (
            cheapest.utility.value == self._entries[0].utility.value
        ):
            self._entries.sort(key=lambda entry: entry is not cheapest)

    def answer(self) -> Iterator[str]:
        best = self._best
        if not best.entries:
            why = "every config is a reference" if self._entries else "every episode was excluded"
            yield f"Nothing is ranked, since {why}."
            return
        top, *rest = (entry for entry in self._entries if not entry.reference)
        claim = f"has the highest {self.utility}:" if rest else f"has {self.utility}"
        yield f"{_name(top)} {claim} {self._figures(top, explained=True)}."
        if len(best.entries) > 1:
            yield from self._in_doubt(top)
        elif rest:
            yield from self._certain(top, rest)
        if lucky := [_name(entry) for entry in rest if entry.utility.value > top.utility.value]:
            yield (
                f"The mean of {joined(lucky, limit=3)} is higher, but not on the episodes that "
                "configs share."
            )

    def _in_doubt(self, top: ConfigResult) -> Iterator[str]:
        best = self._best
        assert best.cheapest, "with no budget, every config is within it"
        known = " whose cost is known" * any(self._price(e) is None for e in best.entries)
        loses = f"loses at most {share(best.loss)} of {self.utility}"
        loses += ", and more episodes would narrow that" * (best.loss > _MUCH_LOST)
        if self._is_cheaper(best.cheapest, top):
            yield (
                f"The cheapest config{known} that may be as good is {_name(best.cheapest)}: "
                f"{self._figures(best.cheapest)}."
            )
            yield f"The difference is not certain. Taking the cheaper one {loses}."
            return
        rivals = joined((_name(entry) for entry in best.entries if entry is not top), "or", 3)
        is_tied = sum(entry.utility.value == top.utility.value for entry in best.entries) > 1
        doubt = "It is tied" if is_tied else "Its lead is not certain"
        yield f"{doubt}: {rivals} may be as good."
        said = [f"No such config{known} is cheaper."] * (self._price(top) is not None)
        if said := said + [f"Taking it {loses}."] * (best.cheapest is top):
            yield " ".join(said)

    def _certain(self, top: ConfigResult, rest: Sequence[ConfigResult]) -> Iterator[str]:
        yield f"Its lead is certain. Next is {_name(rest[0])}: {self._figures(rest[0])}."
        cheaper = next((entry for entry in rest if self._is_cheaper(entry, top)), None)
        if cheaper and cheaper is not rest[0]:
            yield (
                f"No cheaper config is as good. The best of them is {_name(cheaper)}: "
                f"{self._figures(cheaper)}."
            )
        elif cheaper:
            yield "No cheaper config is as good."
        elif all(self._price(entry) is not None for entry in (top, *rest)):
            yield "No config is cheaper."

    def _price(self, entry: ConfigResult) -> float | None:
        mean = self._axis and entry.costs.get(self._axis.cost)
        return mean.value if mean else None

    def _is_cheaper(self, entry: ConfigResult, other: ConfigResult) -> bool:
        """Than a config whose cost is unknown, one with a known cost counts as cheaper."""
        own, theirs = self._price(entry), self._price(other)
        return own is not None and (theirs is None or own < theirs)

    def _figures(self, entry: ConfigResult, explained: bool = False) -> str:
        """Such as `0.912, for 0.4 J an episode (energy, modelled)`."""
        axis, price = self._axis, self._price(entry)
        if axis is None or price is None:
            return share(entry.utility.value)
        unit = axis.unit or axis.cost
        needs_label = axis.title != axis.label and axis.unit not in ("FLOPs", "USD")
        asides = [uncapitalised(axis.label)] * (explained and needs_label)
        if (idle := if_idle(entry, axis.cost, self._study.manifest)) is not None:
            asides.append(f"about {in_units(idle, unit)} on an idle machine")
        elif is_disturbed(entry, axis.cost):
            asides.append(DISTURBED)
        cost = in_units(price, unit) + " an episode" * explained
        cost += f" ({'; '.join(asides)})" * bool(asides)
        return f"{share(entry.utility.value)}, for {cost}"

    def lines(self) -> Iterator[ConfigLine]:
        best = self._best
        named = self._entries[: bool(best.entries)]
        if best.cheapest and self._is_cheaper(best.cheapest, named[0]):
            named.append(best.cheapest)
        for entry in self._entries:
            mean, ends = (
                entry.utility.value,
                entry.utility.interval(self._study.analysis.error_rate),
            )
            costs = [self._cost_cell(entry, axis) for axis in self.axes]
            yield ConfigLine(
                method=entry.method,
                config=entry.config,
                cells=[_name(entry), with_interval(mean, *ends), *costs, self._verdict(entry)],
                utility=(mean, *ends),
                possibly_best=entry in best.entries,
                named=entry in named,
                knobs=knob_texts(entry.knobs),
            )
        for method, config in sorted(self._panel.broken):
            cells = [config_name(method, config), *[DASH] * (1 + len(self.axes)), "always failed"]
            yield ConfigLine(method=method, config=config, cells=cells)

    def _cost_cell(self, entry: ConfigResult, axis: Axis) -> str:
        if axis.cost not in entry.costs:
            return "unknown"
        idle = if_idle(entry, axis.cost, self._study.manifest)
        return amount(entry.costs[axis.cost].value) + (f" ({amount(idle)} if idle)" if idle else "")

    def _verdict(self, entry: ConfigResult) -> str:
        best, panel = self._best, self._panel
        if entry.reference:
            said = "a reference, not ranked"
        elif entry not in best.entries:
            said = "not the best"
        elif len(best.entries) == 1:
            said = "surely the best" if best.among > 1 else "the only one ranked"
        elif entry is self._entries[0]:
            said = "highest"
        else:
            said = "may be as good"
        if failures := panel.failures.get(entry.key):
            said += f"; failed {counted(failures, 'time')}"
        if entry.utility.size < max(other.utility.size for other in panel.entries):
            said += f"; {counted(entry.utility.size, panel.unit)}"
        return said

    def caption(self) -> str:
        confidence = percent(self._study.analysis.confidence)
        said = f"Brackets and verdicts hold at {confidence} confidence."
        said += " Costs are means for one episode." * bool(self.axes)
        waited = (
            if_idle(entry, axis.cost, self._study.manifest)
            for entry in self._entries
            for axis in self.axes
        )
        busy = " The machine seems to have been busy, which makes times too high."
        return said + busy * any(waited)


def _name(entry: ConfigResult) -> str:
    return config_name(*entry.key)


def _against_each(ranking: Ranking, utility: str) -> Iterator[str]:
    """The method of `compare_to`, by utility alone."""
    for sign, verb in {1: "beats", -1: "loses to", 0: "is not distinguished from"}.items():
        rivals = []
        for methods in ranking.pairs if ranking.compare_to else ():
            if ranking.verdicts[methods] == sign:
                p_value = ranking.p_value(*methods)
                relation = "<=" if p_value == LEAST_P_VALUE else "="
                p = "" if p_value is None else f", p {relation} {amount(p_value, 2)}"
                rivals.append(f"{methods[1]} (gap {with_interval(*ranking.gap(*methods))}{p})")
        if rivals:
            listing = joined(rivals, "and" if sign else "or")
            yield f"In {utility}, {ranking.compare_to} {verb} {listing}."
