"""The cost axes of a study, and every score that is asked on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from carbonbench.analysis.reading.columns import IF_NO_COST, is_energy, named_costs
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.panels import Panel
from carbonbench.analysis.wording import amount, joined
from carbonbench.metering.costs import COSTS
from carbonbench.results.manifest import Manifest
from carbonbench.stats.round_numbers import round_budgets, round_range, round_targets
from carbonbench.stats.scores import UTILITY, Score
from carbonbench.stats.settings import AT_A_BUDGET, PROXY, Analysis, CostSettings, Leaderboard

DEFAULT_AXES = ("joules", "seconds", "tokens", "flops")
# Metrics that have no budget or target.
OVER_A_RANGE = ("auf_log", "auf", "hypervolume")
_SOURCES = {
    "apportioned": "measured in blocks",
    "apportioned and measured": "measured partly in blocks",
}


@dataclass(frozen=True)
class Axis:
    cost: str
    label: str  # with how it was obtained, such as "Energy, modelled"
    unit: str
    span: tuple[float, float]
    budgets: list[float]
    reference: float

    def amount(self, value: float) -> str:
        return f"{amount(value)} {self.unit or f'({self.cost})'}"

    @property
    def title(self) -> str:
        repeats = self.label.casefold().startswith(self.unit.casefold())
        return self.label if repeats else f"{self.label} ({self.unit})"


@dataclass(frozen=True)
class ScoreQuestion:
    """One score. `name` is a cost, a joint budget, several joined by a plus, or empty."""

    name: str
    costs: tuple[str, ...]
    score: Score
    at: float | None = None

    @property
    def limits(self) -> str:
        if span := self.score.span:
            return f"{span[0]:g} to {span[1]:g}"
        limits = zip(self.costs, self.score.at, strict=True)
        return "" if self.at is not None else ", ".join(f"{c} <= {at:g}" for c, at in limits)


UTILITY_ALONE = ScoreQuestion("", (), UTILITY)


@dataclass(frozen=True)
class ScorePlan:
    axes: list[Axis]
    questions: list[ScoreQuestion]
    leading: ScoreQuestion | None  # what the leaderboard sorts by
    cost: str | None  # what says which config is the cheaper
    energy_source: str
    notes: list[str]


def plan_of(log: Log, panels: Sequence[Panel], manifest: Manifest) -> ScorePlan:
    analysis, board = manifest.analysis, manifest.analysis.leaderboard
    entries = [entry for panel in panels for entry in panel.entries]
    known = [
        c for c in (*log.costs, *analysis.weighted_costs) if any(c in e.costs for e in entries)
    ]
    source, notes = _energy_source(log, manifest), []
    names = [name for name in _axis_names(analysis, known) if name in known]
    if names and not analysis.costs:
        axes_are = "axes are" if len(names) > 1 else "axis is"
        guessed = any(name in log.costs and name not in (*COSTS, PROXY) for name in names)
        notes.append(
            f"No costs are declared under `analysis`, so the {axes_are} {joined(names)}."
            + (f" {IF_NO_COST}" if guessed else "")
        )
    sorted_cost = board.cost or next(iter(names), None)
    every_axis, derived = {}, []
    for cost in dict.fromkeys([*names, *(c for c in named_costs(analysis) if c in known)]):
        settings = analysis.costs.get(cost, CostSettings())
        means = [entry.costs[cost].value for entry in entries if cost in entry.costs]
        span = settings.range or _derived_range(means, settings.budgets)
        budgets = settings.budgets or round_budgets(span)
        if cost == sorted_cost and board.metric in AT_A_BUDGET and board.at is not None:
            budgets = [*budgets, board.at]
        label, unit = label_of(cost, log, manifest)
        reference = settings.reference or span[1]
        every_axis[cost] = Axis(cost, label, unit, span, sorted(set(budgets)), reference)
        if cost in names:
            derived += [] if settings.range else [f"the range of {cost}"]
            derived += [] if settings.budgets else [f"the budgets of {cost}"]
            if span[0] == 0:
                notes.append(
                    f"The range of {cost} starts at 0, so it has no log scale (`auf_log`)."
                )
    targets = analysis.targets or round_targets([entry.utility.value for entry in entries])
    if board.metric == "cost_at_utility" and board.at is not None:
        targets = [*targets, board.at]
    if names and (derived := derived + ([] if analysis.targets else ["the targets"])):
        what = joined(derived, limit=20) if analysis.costs else "their ranges and budgets"
        what += "" if analysis.costs or analysis.targets else ", and the targets"
        notes.append(
            f"Derived from the data, as round numbers: {what}. Scores and ranks that use them "
            "depend on who entered; declare them under `analysis` to fix them."
        )
    axes = [every_axis[name] for name in names]
    questions = [q for axis in axes for q in _on_one_cost(axis, sorted(set(targets)), analysis)]
    questions += _on_several_costs(every_axis, names, analysis)
    wanted = [q for q in questions if (q.name, q.at) == (sorted_cost, board.at)]
    leading = next((q for q in wanted if q.score.metric == board.metric), None)
    # Earlier tables had no such rows, and `verify` must make those tables again.
    if manifest.tables_version > 2:
        questions.append(UTILITY_ALONE)
        # A score on a cost would leave out every config that was not metered.
        unmetered = any(not count for panel in panels for count in panel.metered.values())
        if board.metric == UTILITY.metric or (unmetered and board == Leaderboard()):
            leading = UTILITY_ALONE
    leading = leading or next(iter(wanted or questions), None)
    priced = next(
        (c for c in (*(leading.costs if leading else ()), sorted_cost, *names) if c in known), None
    )
    return ScorePlan(axes, questions, leading, priced, source, notes)


def _axis_names(analysis: Analysis, known: list[str]) -> list[str]:
    names = list(analysis.costs)
    if not names:
        logged = [cost for cost in known if cost not in analysis.weighted_costs]
        names = [cost for cost in (*DEFAULT_AXES, "usd", "comm_bytes") if cost in logged]
        names = [*names, *(cost for cost in logged if cost not in COSTS)] or logged
    names += [*analysis.weighted_costs, analysis.leaderboard.cost or ""]
    # CO2 is never shown without the Joules that it was derived from.
    return list(dict.fromkeys([*names, "joules"] if "co2_g" in names else names))


def _derived_range(means: list[float], budgets: list[float]) -> tuple[float, float]:
    low, high = round_range(means if max(means) > 0 else budgets)
    positive = [budget for budget in budgets if budget > 0]
    return min([low, *positive]), max([high, *positive])


def _energy_source(log: Log, manifest: Manifest, cost: str = "joules") -> str:
    own = cost.replace("joules", "energy_source")
    column = own if own != cost and own in log.frame else "energy_source"
    logged = log.frame[column].dropna().unique() if column in log.frame else []
    return joined(sorted(logged)) or manifest.energy.source or "source not stated"


def label_of(cost: str, log: Log, manifest: Manifest) -> tuple[str, str]:
    """With how it was obtained; and its unit."""
    settings = manifest.analysis.costs.get(cost, CostSettings())
    source = _energy_source(log, manifest, cost)
    source = _SOURCES.get(source, source)
    label, unit = (COSTS[cost].label, COSTS[cost].unit) if cost in COSTS else (cost, "")
    label = "Proxy cost" if cost == PROXY and log.proxy else label
    terms = manifest.analysis.weighted_costs.get(cost, {})
    if cost == "co2_g":
        intensity, pue = manifest.carbon.intensity_g_per_kwh, manifest.carbon.pue
        factor = f"{intensity:g} g/kWh, PUE {pue or 1:g}" if intensity else "a factor not stated"
        label = f"{label} at {factor}, energy {source}"
    elif is_energy(cost):
        label = f"{label}, {source}"
    elif any(map(is_energy, terms)):
        label = f"{label}, with energy {source}"
    return label, settings.unit or unit


def _on_one_cost(axis: Axis, targets: list[float], analysis: Analysis) -> list[ScoreQuestion]:
    scores = [Score("auf_log", axis.span)] if axis.span[0] > 0 else []
    scores += [Score("auf", axis.span)]
    scores += [Score("hypervolume", (axis.reference,), analysis.reference_utility)]
    scores += [Score("acc_at_budget", (budget,)) for budget in axis.budgets]
    scores += [Score("cost_at_utility", (target,)) for target in targets]
    scores += [Score("quantile_at_budget", (budget,)) for budget in axis.budgets]
    return [
        ScoreQuestion(axis.cost, (axis.cost,), s, None if s.metric in OVER_A_RANGE else s.at[0])
        for s in scores
    ]


def _on_several_costs(
    axes: dict[str, Axis], names: list[str], analysis: Analysis
) -> list[ScoreQuestion]:
    questions = [
        ScoreQuestion(name, tuple(limits), Score(metric, tuple(limits.values())))
        for name, limits in analysis.joint_budgets.items()
        for metric in AT_A_BUDGET
    ]
    default = [name for name in names if name != "co2_g" and name not in analysis.weighted_costs]
    for costs in [default[:3]] if analysis.hypervolumes is None else analysis.hypervolumes:
        if len(costs) > 1 and all(cost in axes for cost in costs):
            reference = tuple(axes[cost].reference for cost in costs)
            score = Score("hypervolume", reference, analysis.reference_utility)
            questions.append(ScoreQuestion("+".join(costs), tuple(costs), score))
    return questions
