"""The rows of the tables of scores, pairs and winning ranges."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from carbonbench.analysis.axes import Axis
from carbonbench.analysis.contest import Contest, Result, Side
from carbonbench.analysis.reading.columns import is_timed
from carbonbench.metering.costs import COSTS
from carbonbench.stats.gaps import crossings
from carbonbench.stats.rules import weakest
from carbonbench.stats.scores import within
from carbonbench.stats.settings import Analysis

Row = dict[str, Any]
VERDICTS = {1: "a", -1: "b", 0: "undecided"}


def question_columns(result: Result) -> Row:
    question = result.question
    return {"cost": question.name, "metric": question.score.metric, "at": question.at}


def score_rows(results: Sequence[Result], analysis: Analysis, **labels: str) -> Iterator[Row]:
    for result in results:
        score = result.question.score
        for method, side in result.sides.items():
            low, high = side.sweep.interval(score, analysis.error_rate)
            best_rank, worst_rank = result.ranks.get(method, (None, None))
            chosen, over_budget = result.chosen(method), None
            if score.at_a_budget and chosen:
                limits = zip(result.question.costs, score.at, strict=True)
                over = [~within(chosen[0].costs[cost].values, at) for cost, at in limits]
                over_budget = float(np.any(over, axis=0).mean())
            yield {
                "task": result.panel.task,
                **labels,
                "method": method,
                **question_columns(result),
                "value": side.sweep.value(score),
                "lo": low,
                "hi": high,
                "feasible": score.feasible(side.sweep.costs, side.sweep.utilities),
                "rank_lo": best_rank,
                "rank_hi": worst_rank,
                "guarantee": side.sweep.guarantee,
                "n": len(result.panel.episodes),
                "config": "; ".join(entry.config for entry in chosen),
                "over_budget": over_budget,
                "limits": result.question.limits,
            }


def pair_rows(results: Sequence[Result], analysis: Analysis, **labels: str) -> Iterator[Row]:
    # Disjoint intervals are not corrected for the number of pairs.
    ceiling = "approximate" if analysis.ranking == "overlap" else "finite_sample"
    for result in results:
        score, costs = result.question.score, result.question.costs
        timed, tokens = any(is_timed(c, analysis) for c in costs), counts_tokens(costs, analysis)
        for (a, b), pair in result.pairs.items():
            low, high = pair.interval(score, analysis.error_rate)
            verdict = result.verdicts[a, b]
            t_low, t_high, needed = (None, None, None) if verdict else result.prospect(a, b)
            yield {
                "task": result.panel.task,
                **labels,
                **question_columns(result),
                "method_a": a,
                "method_b": b,
                "gap": pair.gap(score),
                "lo": low,
                "hi": high,
                "verdict": VERDICTS[verdict],
                "guarantee": weakest([pair.guarantee, ceiling]),
                "approx_t_lo": t_low,
                "approx_t_hi": t_high,
                "episodes_to_decide": needed,
                "flags": _flags(result.sides[a], result.sides[b], timed, tokens),
            }


def counts_tokens(costs: Sequence[str], analysis: Analysis) -> bool:
    terms = [term for cost in costs for term in analysis.weighted_costs.get(cost, [cost])]
    return any(term in COSTS and COSTS[term].unit == "tokens" for term in terms)


def _flags(a: Side, b: Side, timed: bool, tokens: bool) -> str:
    mixed = {
        "backbones": len(a.backbones | b.backbones) > 1,
        "runs": timed and len(a.runs | b.runs) > 1,
        "tokenizers": tokens and len(a.tokenizers | b.tokenizers) > 1,
    }
    return " ".join(f"across_{name}" for name, flagged in mixed.items() if flagged)


def range_rows(contest: Contest, axes: Sequence[Axis]) -> tuple[list[Row], list[Row]]:
    """Where one method surely beats another, and where two frontiers surely cross."""
    wins, crossed = [], []
    for axis in axes:
        where = {"task": contest.panel.task, "cost": axis.cost}
        for (a, b), pair in contest.pairs(contest.sides((axis.cost,))).items():
            found, order = pair.wins(contest.analysis.error_rate), {1: (a, b), -1: (b, a)}
            for win in found:
                winner, loser = order[win.winner]
                span = {"from": win.start, "to": win.end, "guarantee": pair.guarantee}
                wins.append({**where, "winner": winner, "loser": loser, **span})
            for before, after in crossings(found):
                below, above = order[before.winner]
                span = {"lo": before.end, "hi": after.start, "guarantee": pair.guarantee}
                crossed.append({**where, "better_below": below, "better_above": above, **span})
    return wins, crossed


def changed_verdicts(results: Sequence[Result], others: Sequence[Result]) -> Iterator[Row]:
    """The pairs that `others`, taken under the other rule for failures, decide differently."""

    def verdicts(of: Sequence[Result]) -> dict[tuple, tuple[Result, int]]:
        return {
            (result.panel.task, result.question, methods): (result, verdict)
            for result in of
            for methods, verdict in result.verdicts.items()
        }

    here, there = verdicts(results), verdicts(others)
    for key, (result, _) in {**here, **there}.items():
        now, otherwise = (found.get(key, (result, 0))[1] for found in (here, there))
        if now != otherwise:
            yield {
                "task": result.panel.task,
                **question_columns(result),
                "method_a": key[2][0],
                "method_b": key[2][1],
                "verdict": VERDICTS[now],
                "other_verdict": VERDICTS[otherwise],
            }
