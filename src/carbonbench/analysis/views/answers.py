"""The leaderboard, and the answer in plain words."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.axes import Axis, ScorePlan, ScoreQuestion
from carbonbench.analysis.ranking import Ranking
from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.analysis.summary import Answer, Board
from carbonbench.analysis.tables.rows import Row
from carbonbench.analysis.wording import (
    amount,
    brief,
    joined,
    percent,
    rank_range,
    share,
    utility_name,
    with_interval,
)
from carbonbench.core.errors import counted
from carbonbench.results.manifest import TaskInfo
from carbonbench.stats.rules import weakest
from carbonbench.stats.settings import Analysis


def board_of(panel: Panel, info: TaskInfo, study: AnalysedLog) -> Board:
    rankings, plan, analysis = study.rankings.on(panel), study.plan, study.analysis
    axes = {axis.cost: axis for axis in plan.axes}
    answered = [ranking for ranking in rankings if ranking.sides]
    utility = utility_name(info.utility)
    description = "; ".join(
        filter(None, [info.description, counted(len(panel.episodes), panel.unit)])
    )
    if (leading := _leading(rankings, plan)) is None:
        why = "no config has a known cost" if panel.entries else "every episode was excluded"
        return Board(
            task=panel.task,
            description=description,
            headline=f"Nothing is scored, since {why}.",
            caption="",
            header=[],
            rows=[],
            answers=[],
        )
    question = leading.question
    subject, scope = _subject(question, axes, utility, analysis), _scope(question, axes, utility)
    guarantee = weakest(side.sweep.guarantee for side in leading.sides.values())
    cost = axes[question.costs[0]].title if question.costs[0] in axes else question.costs[0]
    return Board(
        task=panel.task,
        description=description,
        headline=f"{scope}: {_finding(leading, None)}",
        gist=f"{scope}: {_finding(leading, None, short=True)}",
        caption=f"The score, {question.score.metric}, is {subject}. Intervals and ranks at "
        f"{percent(analysis.confidence)} confidence, {guarantee.replace('_', '-')}.",
        header=["Rank", "Method", question.score.metric, f"Top {utility}", cost, "Top config"],
        rows=[_board_row(leading, method) for method in _best_first(leading)],
        answers=_answers(answered, axes, question, utility),
    )


def leaderboard_rows(study: AnalysedLog) -> Iterator[Row]:
    """The boards as numbers, in columns that are few enough for a paper."""
    for panel in study.rankings.rankers:
        if ranking := _leading(study.rankings.on(panel), study.plan):
            yield from _standings(ranking)


def _standings(ranking: Ranking) -> Iterator[Row]:
    score, cost = ranking.question.score, ranking.question.costs[0]
    for method in _best_first(ranking):
        values, top = ranking.score_of(method), _top(ranking, method)
        best, worst = ranking.ranks.get(method, (None, None))
        yield {
            **{"task": ranking.panel.task, "rank_lo": best, "rank_hi": worst, "method": method},
            **dict(zip((score.metric + end for end in ("", "_lo", "_hi")), values, strict=True)),
            "top_utility": top and top.utility.value,
            f"top_{cost}": top and top.costs[cost].value,
            "top_config": top and brief(top.config),
        }


def _leading(rankings: Sequence[Ranking], plan: ScorePlan) -> Ranking | None:
    answered = [ranking for ranking in rankings if ranking.sides]
    return next((r for r in answered if r.question == plan.leading), next(iter(answered), None))


def _top(ranking: Ranking, method: str) -> ConfigResult | None:
    return max(ranking.chosen(method), key=lambda entry: entry.utility.value, default=None)


def _scope(question: ScoreQuestion, axes: dict[str, Axis], utility: str) -> str:
    """The budgets that a claim is tied to."""
    score, axis = question.score, axes.get(question.name)
    if axis is None:
        return f"Within {question.limits}"
    if score.lower_wins:
        return f"To reach {utility} {score.at[0]:g}"
    if score.span is None:
        return f"Within {axis.amount(score.at[0])}"
    return f"Over budgets from {amount(score.span[0])} to {axis.amount(score.span[1])}"


def _subject(
    question: ScoreQuestion, axes: dict[str, Axis], utility: str, analysis: Analysis
) -> str:
    score, axis = question.score, axes.get(question.name)
    if score.metric == "quantile_at_budget":
        utility = f"{percent(analysis.quantile)} quantile of {utility}"
    if axis is None:
        measure = f"best {utility}" if score.at_a_budget else "hypervolume"
        return f"the {measure} within {question.limits}"
    cost = axis.label[0].lower() + axis.label[1:] if axis.label[1:2].islower() else axis.label
    named = "" if axis.title == axis.label else f" ({cost})"
    if score.lower_wins:
        return f"the least cost ({axis.title}) that reaches {utility} {score.at[0]:g}"
    if score.span is None:
        return f"the best {utility} within {axis.amount(score.at[0])}{named}"
    scale = " on a log scale" if score.metric == "auf_log" else ""
    above = f" above {score.floor:g}" if score.floor else ""
    return (
        f"the best {utility}{above} within a budget, averaged{scale} over budgets from "
        f"{amount(score.span[0])} to {axis.amount(score.span[1])}{named}"
    )


def _best_first(ranking: Ranking) -> list[str]:
    score = ranking.question.score

    def standing(method: str) -> tuple:
        sweep = ranking.sides[method].sweep
        value = sweep.value(score) * (1 if score.lower_wins else -1)
        costs = [entry.costs[ranking.question.costs[0]].value for entry in ranking.chosen(method)]
        return ranking.sides[method].reference, value, costs or [math.inf]

    return sorted(ranking.sides, key=standing)


def _scored(ranking: Ranking, method: str) -> str:
    return with_interval(*ranking.score_of(method), is_cost=ranking.question.score.lower_wins)


def _board_row(ranking: Ranking, method: str) -> list[str]:
    ranks = ranking.ranks.get(method)
    rank = "ref" if ranks is None else rank_range(*ranks)
    if not (top := _top(ranking, method)):
        return [rank, method, _scored(ranking, method), "", "", "none fits"]
    utility, cost = share(top.utility.value), amount(top.costs[ranking.question.costs[0]].value)
    return [rank, method, _scored(ranking, method), utility, cost, brief(top.config)]


def _answers(
    rankings: Sequence[Ranking], axes: dict[str, Axis], leading: ScoreQuestion, utility: str
) -> list[Answer]:
    """For each cost, what is best at each budget. The leaderboard's cost comes first."""
    at_budgets = [
        ranking for ranking in rankings if ranking.question.score.metric == "acc_at_budget"
    ]
    at_budgets.sort(key=lambda ranking: ranking.question.name != leading.name)
    answers = []
    for name, group in groupby(at_budgets, key=lambda ranking: ranking.question.name):
        own, axis = list(group), axes.get(name)
        answer = Answer(
            heading=f"{axis.title if axis else name}: the best at each budget",
            guarantee=weakest(side.sweep.guarantee for r in own for side in r.sides.values()),
            sentences=_by_budget(own, axis, utility, short=False),
            gist=_by_budget(own, axis, utility, short=True),
        )
        answers.append(answer)
    return answers


def _by_budget(rankings: list[Ranking], axis: Axis | None, utility: str, short: bool) -> list[str]:
    """Neighbouring budgets with the same finding share a sentence."""
    sentences = []
    for finding, alike in groupby(rankings, key=lambda ranking: _finding(ranking, utility, short)):
        asked = [ranking.question for ranking in alike]
        budgets = [axis.amount(q.score.at[0]) if axis else q.limits for q in asked]
        sentences.append(f"Within {joined(budgets, 'or')}: {finding}")
    return sentences


def _finding(ranking: Ranking, utility: str | None, short: bool = False) -> str:
    """Who leads, whom it surely beats, and whom not. Given `utility`, it names the config.

    The short form leaves out who is beaten, and what would decide the rest.
    """
    score = ranking.question.score
    ranked = [method for method in _best_first(ranking) if method in ranking.ranks]
    sweeps = {method: ranking.sides[method].sweep for method in ranked}
    fits = [m for m, sweep in sweeps.items() if score.feasible(sweep.costs, sweep.utilities)]
    if not ranked:
        return "No method is ranked."
    if not fits:
        return "No config reaches the target." if score.lower_wins else "No config fits."
    leader, rivals = fits[0], [method for method in ranked if method != fits[0]]
    beaten = [method for method in rivals if (leader, method) in ranking.wins]
    level = [method for method in rivals if method not in beaten]
    chosen = ranking.chosen(leader)
    name = chosen[0].name if utility and chosen else leader
    verb = "is the only method ranked" if not rivals else "leads" if level else "is best"
    text = f"{verb}, at {utility or 'a score of'} {_scored(ranking, leader)}."
    if short:
        undecided = f" It is not distinguished from {joined(level, 'or', 4)}." if level else ""
        return f"{brief(name)} {text}{undecided}"
    text = f"{name} {text}"
    if over := [method for method in beaten if method not in fits and not score.lower_wins]:
        text += f" No config of {joined(over, 'or')} fits."
    if beaten := [method for method in beaten if method not in over]:
        text += f" It beats {joined(beaten)}."
    if level:
        rests = [f"{m} ({_prospect(ranking, leader, m)})" for m in level[:2]] + level[2:]
        text += f" It is not distinguished from {joined(rests, 'or')}."
    return text


def _prospect(ranking: Ranking, leader: str, rival: str) -> str:
    methods, sign = (
        ((leader, rival), 1) if (leader, rival) in ranking.pairs else ((rival, leader), -1)
    )
    *ends, needed = ranking.prospect(*methods)
    score = ranking.question.score
    low, high = sorted(sign * end + 0.0 for end in ends)
    facts = []
    if near := _near_the_budget(ranking, leader, rival, ranking.pairs[methods].claims):
        facts.append(f"{joined(near)} may or may not fit")
    elif not math.isnan(low):
        shown = with_interval(
            sign * ranking.pairs[methods].gap(score) + 0.0, low, high, score.lower_wins
        )
        facts.append(f"gap {shown} by an approximate paired t interval")
    if math.isfinite(needed):
        facts.append(f"about {needed:,.0f} episodes would decide")
    return "; ".join(facts) or "more episodes are unlikely to decide"


def _near_the_budget(ranking: Ranking, leader: str, rival: str, claims: int) -> list[str]:
    """The methods whose score would turn the comparison round, were a cost at its other bound."""
    score, each = ranking.question.score, ranking.holm_rate / claims
    if not score.at_a_budget:
        return []
    own, other = ranking.sides[leader].sweep, ranking.sides[rival].sweep
    at_worst = score.of(own.cost_bounds(False, each), own.utilities)
    at_best = score.of(other.cost_bounds(True, each), other.utilities)
    moved = {leader: at_worst < own.value(score), rival: at_best > other.value(score)}
    near = [f"a config of {method}" for method in moved if moved[method]]
    return near if at_worst <= at_best else []
