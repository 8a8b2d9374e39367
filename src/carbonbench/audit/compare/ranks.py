"""Each study's own ranks, and the pairs of methods that change places. Nothing is ranked anew."""

from itertools import permutations

from carbonbench.analysis.axes import Question
from carbonbench.analysis.ranking import Ranker, Ranking, decide
from carbonbench.analysis.reading.panels import Entry, Panel
from carbonbench.audit.compare.findings import RankPair, Ranks, Standing, Swap
from carbonbench.audit.compare.results import Results


def ranks_of(
    a: Results, b: Results, panels: tuple[Panel, Panel], configs: list[tuple[Entry, Entry]]
) -> Ranks | None:
    """By a leaderboard's score that both studies have, or else each by its own."""
    if not (a.plan.leading and b.plan.leading):
        return None
    asked = a.plan.leading, b.plan.leading
    shared = [q for q in asked if q in a.plan.questions and q in b.plan.questions]
    first = _result(a, panels[0], shared[0] if shared else asked[0])
    second = _result(b, panels[1], shared[0] if shared else asked[1])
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


def _result(side: Results, panel: Panel, question: Question) -> Ranking:
    """Under the study's own correction, which may span other scores and tasks."""
    analysis = side.manifest.analysis
    panels = side.panels.values() if analysis.holm_family == "study" else [panel]
    questions = [question] if analysis.holm_family == "score" else side.plan.questions
    results = decide([r for p in panels for r in Ranker(p, analysis).rankings(questions)], analysis)
    return next(r for r in results if r.panel is panel and r.question == question)


def _merit(result: Ranking, method: str) -> float:
    score = result.question.score
    return result.sides[method].sweep.value(score) * (-1 if score.lower_wins else 1)


def _standings(result: Ranking) -> dict[str, Standing]:
    """The best first."""
    return {
        method: Standing(
            method=method,
            score=result.sides[method].sweep.value(result.question.score),
            rank_lo=result.ranks[method][0],
            rank_hi=result.ranks[method][1],
        )
        for method in sorted(result.ranks, key=lambda method: -_merit(result, method))
    }


def _named(question: Question) -> str:
    limits = question.limits if question.at is None else f"at {question.at:g}"
    return f"{question.score.metric} of {question.name}, {limits}"
