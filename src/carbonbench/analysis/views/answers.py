"""The leaderboard, and the best method at each budget, in words."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cmp_to_key, partial
from itertools import groupby
from typing import Any

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.axes import Axis, ScorePlan, ScoreQuestion
from carbonbench.analysis.ranking import Ranking
from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.analysis.reading.waiting import if_idle
from carbonbench.analysis.summary import Board, Overview, PlainAnswer
from carbonbench.analysis.tables.rows import Row
from carbonbench.analysis.tables.words import DASH, guarantee_name
from carbonbench.analysis.wording import (
    amount,
    brief,
    capitalised,
    joined,
    percent,
    rank_range,
    share,
    span_of,
    uncapitalised,
    utility_name,
    with_interval,
)
from carbonbench.results.manifest import Manifest, TaskInfo
from carbonbench.stats.rules import weakest
from carbonbench.stats.settings import Analysis


def board_of(panel: Panel, info: TaskInfo, study: AnalysedLog, overview: Overview) -> Board:
    rankings, plan, analysis = study.rankings.on(panel), study.plan, study.analysis
    axes, utility = {axis.cost: axis for axis in plan.axes}, utility_name(info.utility)
    named: dict[str, Any] = {"task": panel.task, "description": overview.description}
    if (leading := _leading(rankings, plan)) is None:
        why = "no config has a known cost" if panel.entries else "every episode was excluded"
        headline = f"Nothing is scored, since {why}."
        return Board(**named, headline=headline, caption="", header=[], rows=[], answers=[])
    question, cost = leading.question, _cost_shown(leading, plan)
    score, scope = question.score.metric * bool(question.costs), _scope(question, axes, utility)
    columns = (
        [score, f"Top {utility}"] if score else [capitalised(utility), f"{panel.unit}s".title()]
    )
    costs = [axes[cost].title if cost in axes else cost] if cost else []
    guarantee = weakest(side.sweep.guarantee for side in leading.sides.values())
    one = analysis.compare_to
    tested = f" Only {one} is tested against the others, so ranks are wide." if one else ""
    busy = {name: _if_busy(panel, name, study.manifest) for name in axes}
    caveat = busy.get(cost or "", [])
    return Board(
        **named,
        headline=" ".join([f"{scope}: {_finding(leading, axes)}", *caveat]),
        gist=" ".join([f"{scope}: {_finding(leading, axes, short=True)}", *caveat]),
        by_utility=[overview.headline, *overview.sentences],
        score=score,
        caption=f"{_meaning(question, axes, utility, analysis)} Brackets and ranks hold at "
        f"{percent(analysis.confidence)} confidence ({guarantee_name(guarantee)}).{tested}",
        header=["Rank", "Method", *columns, *costs, "Top config"],
        rows=[_board_row(leading, method, cost, axes) for method in _best_first(leading)],
        answers=_answers([own for own in rankings if own.sides], axes, question, utility, busy),
    )


def _if_busy(panel: Panel, cost: str, manifest: Manifest) -> list[str]:
    idle = {entry: if_idle(entry, cost, manifest) for entry in panel.entries}
    if not (ratios := [entry.costs[cost].value / own for entry, own in idle.items() if own]):
        return []
    return [f"The machine was busy, so these costs are up to {max(ratios):.1f} times too high."]


def described(panel: Panel, info: TaskInfo, cost: str | None) -> str:
    return "; ".join(filter(None, [info.description, counts_of(panel, cost)]))


def counts_of(panel: Panel, cost: str | None) -> str:
    """Such as `60 to 600 episodes, costs from 30 of them`."""
    ran = [entry.utility.size for entry in panel.entries if not cost or cost in entry.costs]
    metered = [entry.costs[cost].size for entry in panel.entries if cost in entry.costs]
    every = [entry.utility.size for entry in panel.entries] or [len(panel.episodes)]
    fewer = f", costs from {span_of(metered)} of them" if metered and metered != ran else ""
    return span_of(every, panel.unit) + fewer + ", stopped once clear" * panel.raced


def leaderboard_rows(study: AnalysedLog) -> Iterator[Row]:
    """The boards as numbers, in columns that are few enough for a paper."""
    for panel in study.rankings.rankers:
        if ranking := _leading(study.rankings.on(panel), study.plan):
            yield from _standings(ranking, _cost_shown(ranking, study.plan))


def _standings(ranking: Ranking, cost: str | None) -> Iterator[Row]:
    score = ranking.question.score
    for method in _best_first(ranking):
        values, top = ranking.score_of(method), _top(ranking, method)
        best, worst = ranking.ranks.get(method, (None, None))
        yield {
            **{"task": ranking.panel.task, "rank_lo": best, "rank_hi": worst, "method": method},
            **dict(zip((score.metric + end for end in ("", "_lo", "_hi")), values, strict=True)),
            "top_utility": top and top.utility.value,
            **(
                {f"top_{cost}": top.costs[cost].value if top and cost in top.costs else None}
                if cost
                else {}
            ),
            "top_config": top and brief(top.config),
        }


def _cost_shown(ranking: Ranking, plan: ScorePlan) -> str | None:
    return next(iter(ranking.question.costs), plan.cost)


def _leading(rankings: Sequence[Ranking], plan: ScorePlan) -> Ranking | None:
    answered = [ranking for ranking in rankings if ranking.sides]
    return next((r for r in answered if r.question == plan.leading), next(iter(answered), None))


def _top(ranking: Ranking, method: str) -> ConfigResult | None:
    return max(ranking.chosen(method), key=lambda entry: entry.utility.value, default=None)


def _scope(question: ScoreQuestion, axes: dict[str, Axis], utility: str) -> str:
    """The budgets that a claim is tied to."""
    score, axis = question.score, axes.get(question.name)
    if not question.costs:
        return f"By {utility} alone"
    if axis is None:
        return f"Within {question.limits}"
    if score.lower_wins:
        return f"To reach {utility} {score.at[0]:g}"
    if score.span is None:
        return f"Within {axis.amount(score.at[0])}"
    return f"Over budgets from {amount(score.span[0])} to {axis.amount(score.span[1])}"


def _meaning(
    question: ScoreQuestion, axes: dict[str, Axis], utility: str, analysis: Analysis
) -> str:
    score, axis = question.score, axes.get(question.name)
    if not question.costs:
        return f"Each method has the mean {utility} of its best config, whatever that costs."
    if score.metric == "quantile_at_budget":
        utility = f"{percent(analysis.quantile)} quantile of {utility}"
    if axis is None:
        measure = f"best {utility}" if score.at_a_budget else "hypervolume"
        return f"{score.metric} is a method's {measure} within {question.limits}."
    named = "" if axis.title == axis.label else f" ({uncapitalised(axis.label)})"
    if score.lower_wins:
        reaching = f"at which a method reaches {utility} {score.at[0]:g}"
        return f"{score.metric} is the least cost {reaching}: {axis.title}."
    if score.span is None:
        within = f"within {axis.amount(score.at[0])}{named}"
        return f"{score.metric} is a method's best {utility} {within}."
    scale = " on a log scale" if score.metric == "auf_log" else ""
    above = f" above {score.floor:g}" if score.floor else ""
    return (
        f"{score.metric} weighs {utility} against cost. It takes a method's best {utility}{above} "
        f"within each budget from {amount(score.span[0])} to {axis.amount(score.span[1])}{named}, "
        f"or 0 where no config fits, and averages that{scale}. So a cheap method can outscore one "
        f"with a higher {utility}."
    )


def _best_first(ranking: Ranking) -> list[str]:
    score = ranking.question.score

    def standing(method: str) -> tuple:
        sweep = ranking.sides[method].sweep
        value = sweep.value(score) * (1 if score.lower_wins else -1)
        costs = [
            e.costs[c].value for e in ranking.chosen(method) for c in ranking.question.costs[:1]
        ]
        return ranking.sides[method].reference, value, costs or [math.inf]

    def trails(a: str, b: str) -> int:
        for methods, sign in (((a, b), -1), ((b, a), 1)):
            if methods in ranking.pairs and standing(a)[0] == standing(b)[0]:
                gap = sign * ranking.pairs[methods].gap(score) * (-1 if score.lower_wins else 1)
                return int(gap > 0) - int(gap < 0)
        return by_mean.index(a) - by_mean.index(b)

    by_mean = sorted(ranking.sides, key=standing)
    # Means over different episodes do not compare, so a pair is judged on those that both ran.
    unequal = len({entry.utility.size for entry in ranking.panel.entries}) > 1
    return sorted(by_mean, key=cmp_to_key(trails)) if unequal else by_mean


def _scored(ranking: Ranking, method: str) -> str:
    return with_interval(*ranking.score_of(method), is_cost=ranking.question.score.lower_wins)


def _board_row(ranking: Ranking, method: str, cost: str | None, axes: dict[str, Axis]) -> list[str]:
    if not (top := _top(ranking, method)):
        needs = _needs(ranking, method, axes)
        why = f"needs {needs}" if needs else "none reaches the target"
        return [DASH, method, f"{DASH} ({why})", *[""] * (2 + bool(cost))]
    ranks = ranking.ranks.get(method)
    beside = share(top.utility.value) if ranking.question.costs else f"{top.utility.size:,}"
    spent = [amount(top.costs[cost].value) if cost in top.costs else ""] if cost else []
    rank = "reference" if ranks is None else rank_range(*ranks)
    return [rank, method, _scored(ranking, method), beside, *spent, brief(top.config)]


def _needs(ranking: Ranking, method: str, axes: dict[str, Axis]) -> str:
    needs = ranking.needs(method).items()
    return joined(axes[c].amount(n) if c in axes else f"{amount(n)} ({c})" for c, n in needs)


def _answers(
    rankings: Sequence[Ranking],
    axes: dict[str, Axis],
    leading: ScoreQuestion,
    utility: str,
    busy: dict[str, list[str]],
) -> list[PlainAnswer]:
    """For each cost, what is best at each budget. The leaderboard's cost comes first.

    Only that one says how many episodes would decide, lest one pair get several answers.
    """
    at_budgets = [
        ranking for ranking in rankings if ranking.question.score.metric == "acc_at_budget"
    ]
    at_budgets.sort(key=lambda ranking: ranking.question.name != leading.name)
    answers: list[PlainAnswer] = []
    for name, group in groupby(at_budgets, key=lambda ranking: ranking.question.name):
        own, axis, caveat = list(group), axes.get(name), busy.get(name, [])
        finding = partial(_finding, axes=axes, utility=utility, prospects=not answers)
        answer = PlainAnswer(
            heading=f"The best within a budget: {axis.title if axis else name}",
            guarantee=weakest(side.sweep.guarantee for r in own for side in r.sides.values()),
            sentences=_by_budget(own, axis, finding) + caveat,
            gist=_by_budget(own, axis, partial(finding, short=True)) + caveat,
        )
        answers.append(answer)
    return answers


def _by_budget(
    rankings: list[Ranking], axis: Axis | None, finding_of: Callable[[Ranking], str]
) -> list[str]:
    """Neighbouring budgets with the same finding share a sentence."""
    sentences = []
    for finding, alike in groupby(rankings, key=finding_of):
        asked = [ranking.question for ranking in alike]
        budgets = [axis.amount(q.score.at[0]) if axis else q.limits for q in asked]
        sentences.append(f"Within {joined(budgets, 'or')}: {finding}")
    return sentences


def _finding(
    ranking: Ranking,
    axes: dict[str, Axis],
    utility: str = "",
    short: bool = False,
    prospects: bool = True,
) -> str:
    """Who leads, whom it surely beats, and whom not. Given `utility`, it names the config.

    The short form leaves out who is beaten or over the budget, and what would decide the rest.
    """
    score = ranking.question.score
    ranked = [method for method in _best_first(ranking) if method in ranking.ranks]
    if not ranked:
        return "No method is ranked."
    fits = list(filter(ranking.fits, ranked))
    over = [f"{m} needs {needs}" for m in ranked if (needs := _needs(ranking, m, axes))]
    too_dear = f" Over the budget: {joined(over)}." if over and not short else ""
    if not fits:
        return "No config reaches the target." if score.lower_wins else f"No config fits.{too_dear}"
    # On the episodes that two configs share, the one with the higher mean may be surely beaten.
    leader = next((method for method in fits if ranking.ranks[method][0] == 1), fits[0])
    rivals = [method for method in (ranked if score.lower_wins else fits) if method != leader]
    beaten = [method for method in rivals if (leader, method) in ranking.wins]
    level = [method for method in rivals if method not in beaten]
    behind = []
    if score.paired and score.at_a_budget and level:
        # To rule a method out as the best takes less than to beat it among all pairs.
        possible = {entry.method for entry in ranking.contenders.entries}
        behind = [method for method in level if method not in possible and leader in possible]
        level = [method for method in level if method not in behind]
    untested = [m for m in level if not ranking.tests(leader, m)]
    # A mean over budgets is no utility, so to lead in it is not to be the better method.
    first, beats = ("ranks first", "outscores") if score.span else ("is best", "beats")
    alone = "is the only method " + ("that fits" if over else "ranked")
    verb = alone if not rivals else "leads" if level else first
    text = f"{leader} {verb}, at a score of {_scored(ranking, leader)}."
    if utility:  # The table of configs has this one's interval.
        top = ranking.chosen(leader)[0]
        text = f"{brief(top.name)} {verb}, at {utility} {share(top.utility.value)}."
    text += f" It {beats} {joined(beaten)}." if beaten and not short else ""
    if level := [method for method in level if method not in untested]:
        if prospects and not short:
            level[:2] = [f"{m} ({_prospect(ranking, leader, m)})" for m in level[:2]]
        text += f" Its lead over {joined(level, 'or', 4)} is not certain."
    text += f" It is not tested against {joined(untested, 'or', 4)}." if untested else ""
    return (
        text + (f" Surely not the best: {joined(behind)}." * bool(behind and not short)) + too_dear
    )


def _prospect(ranking: Ranking, leader: str, rival: str) -> str:
    """With no interval: the answer bounds this gap once, and the table of pairs has the rest."""
    pair = ranking.pairs.get((leader, rival)) or ranking.pairs[rival, leader]
    near = _near_the_budget(ranking, leader, rival, pair.claims)
    doubt = f"{joined(near)} may or may not fit; " * bool(near)
    if math.isfinite(needed := ranking.episodes_to_decide(leader, rival)):
        return f"{doubt}about {needed:,.0f} episodes would decide"
    return f"{doubt}more episodes are unlikely to decide"


def _near_the_budget(ranking: Ranking, leader: str, rival: str, claims: int) -> list[str]:
    """The methods whose score would turn the comparison round, were a cost at its other bound."""
    score, each = ranking.question.score, ranking.holm_rate / claims
    if not (score.at_a_budget and score.at):
        return []
    own, other = ranking.sides[leader].sweep, ranking.sides[rival].sweep
    at_worst = score.of(own.cost_bounds(False, each), own.utilities)
    at_best = score.of(other.cost_bounds(True, each), other.utilities)
    moved = {leader: at_worst < own.value(score), rival: at_best > other.value(score)}
    near = [f"a config of {method}" for method in moved if moved[method]]
    return near if at_worst <= at_best else []
