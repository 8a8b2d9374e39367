"""The rows of the tables of scores, pairs and winning ranges."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.axes import ScoreQuestion
from carbonbench.analysis.ranking import OVERALL, Ranking, Side, StudyRankings
from carbonbench.analysis.reading.columns import STRATA, is_timed
from carbonbench.analysis.reading.panels import Panel, panels_of, pooled
from carbonbench.analysis.tables.points import stratum_point_rows
from carbonbench.analysis.tables.rows import Row, Tables
from carbonbench.analysis.tables.words import costs_of
from carbonbench.metering.costs import COSTS
from carbonbench.stats.gaps import crossings
from carbonbench.stats.means import aligned
from carbonbench.stats.rules import weakest
from carbonbench.stats.scores import within
from carbonbench.stats.settings import Analysis
from carbonbench.stats.units import natural_key

_VERDICTS = {1: "a", -1: "b", 0: "undecided"}
_UNFIT = {(True, True): "", (False, True): "a", (True, False): "b", (False, False): "both"}


def task_scores(study: AnalysedLog) -> Tables:
    """With one task, its scores are also the overall ones."""
    rankings, analysis = study.rankings, study.analysis
    scores = list(_score_rows(rankings.by_task))
    overall = _score_rows(rankings.overall) if rankings.mixture else scores
    return {
        "scores": scores,
        "pairs": list(_pair_rows(rankings.by_task, analysis)),
        "overall": [row | {"task": OVERALL} for row in overall],
        "overall_pairs": list(_pair_rows(rankings.overall, analysis)),
    }


def by_backbone(study: AnalysedLog) -> Tables:
    scores, pairs = list[Row](), list[Row]()
    for panel in study.panels:
        backbones = dict.fromkeys(entry.backbone for entry in panel.entries if entry.backbone)
        for backbone in backbones if len(backbones) > 1 else ():
            entries = [entry for entry in panel.entries if entry.backbone == backbone]
            rankings = study.rankings.on(replace(panel, entries=entries))
            scores += _score_rows(rankings, backbone=backbone)
            pairs += _pair_rows(rankings, study.analysis, backbone=backbone)
    return {"backbone_scores": scores, "backbone_pairs": pairs}


def by_stratum(study: AnalysedLog) -> Tables:
    scores, points, tasks = list[Row](), list[Row](), study.rankings.scored
    for stratum in STRATA:
        levels = {level for panel in tasks for level in panel.levels(stratum)}
        for level in sorted(levels, key=natural_key):
            parts = [p.where(stratum, level) for p in tasks if level in p.levels(stratum)]
            labels = {
                "task": " + ".join(part.task for part in parts),
                "by": stratum,
                "level": level,
            }
            panel = _pooled(parts, labels["task"], study)
            scores += _score_rows(study.rankings.on(panel), **labels)
            points += stratum_point_rows(panel, study, **labels)
    return {"strata": scores, "strata_points": points}


def _pooled(parts: list[Panel], name: str, study: AnalysedLog) -> Panel:
    """A level that is a whole task, or all of them, keeps the panel that is ranked already."""
    if parts == study.rankings.scored and study.rankings.mixture:
        return study.rankings.mixture
    return parts[0] if len(parts) == 1 else pooled(parts, name, study.analysis)


def _question_columns(question: ScoreQuestion) -> Row:
    return {"cost": question.name, "metric": question.score.metric, "at": question.at}


def _score_rows(rankings: Sequence[Ranking], **labels: str) -> Iterator[Row]:
    for ranking in rankings:
        score = ranking.question.score
        for method, side in ranking.sides.items():
            value, low, high = ranking.score_of(method)
            best_rank, worst_rank = ranking.ranks.get(method, (None, None))
            chosen, over_budget = ranking.chosen(method), None
            if score.at_a_budget and score.at and chosen:
                costs = aligned([chosen[0].costs[cost] for cost in ranking.question.costs])
                over = [~within(cost.values, at) for cost, at in zip(costs, score.at, strict=True)]
                over_budget = float(np.any(over, axis=0).mean())
            sizes = (entry.utility.size for entry in chosen or side.entries)
            yield {
                "task": ranking.panel.task,
                **labels,
                "method": method,
                **_question_columns(ranking.question),
                "value": value,
                "lo": low,
                "hi": high,
                "feasible": ranking.fits(method),
                "rank_lo": best_rank,
                "rank_hi": worst_rank,
                "guarantee": side.sweep.guarantee,
                "n": min(sizes, default=len(ranking.panel.episodes)),
                "config": "; ".join(entry.config for entry in chosen),
                "over_budget": over_budget,
                "limits": ranking.question.limits,
                "needs": costs_of(ranking.needs(method)),
            }


def _pair_rows(rankings: Sequence[Ranking], analysis: Analysis, **labels: str) -> Iterator[Row]:
    # Disjoint intervals are not corrected for the number of pairs.
    ceiling = "approximate" if analysis.ranking == "overlap" else "finite_sample"
    for ranking in rankings:
        score, costs = ranking.question.score, ranking.question.costs
        timed, tokens = any(is_timed(c, analysis) for c in costs), counts_tokens(costs, analysis)
        for (a, b), pair in ranking.pairs.items():
            low, high = pair.interval(score, analysis.error_rate)
            verdict = ranking.verdicts[a, b]
            t_low, t_high, needed = (None, None, None) if verdict else ranking.prospect(a, b)
            yield {
                "task": ranking.panel.task,
                **labels,
                **_question_columns(ranking.question),
                "method_a": a,
                "method_b": b,
                "gap": pair.gap(score),
                "lo": low,
                "hi": high,
                "verdict": _VERDICTS[verdict],
                "p_value": ranking.p_value(a, b),
                "guarantee": weakest([pair.guarantee, ceiling]),
                "n": pair.episodes(score),
                "approx_t_lo": t_low,
                "approx_t_hi": t_high,
                "episodes_to_decide": needed,
                "flags": _flags(ranking.sides[a], ranking.sides[b], timed, tokens),
                **dict(zip(("verdict_lo", "verdict_hi"), ranking.gap(a, b)[1:], strict=True)),
                "unfit": _UNFIT[ranking.fits(a), ranking.fits(b)],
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


def budget_ranges(study: AnalysedLog) -> Tables:
    """Where one method surely beats another, and where two frontiers surely cross."""
    wins, crossed = [], []
    for panel, axis in product(study.panels, study.plan.axes):
        ranker, where = study.rankings.rankers[panel], {"task": panel.task, "cost": axis.cost}
        for (a, b), pair in ranker.pairs(ranker.sides((axis.cost,))).items():
            found, order = pair.wins(study.analysis.error_rate), {1: (a, b), -1: (b, a)}
            for win in found:
                winner, loser = order[win.winner]
                span = {"from": win.start, "to": win.end, "guarantee": pair.guarantee}
                span["both_fit_from"] = pair.both_fit_from(win)
                wins.append({**where, "winner": winner, "loser": loser, **span})
            for before, after in crossings(found):
                below, above = order[before.winner]
                span = {"lo": before.end, "hi": after.start, "guarantee": pair.guarantee}
                crossed.append({**where, "better_below": below, "better_above": above, **span})
    return {"wins": wins, "crossings": crossed}


def rule_change_rows(study: AnalysedLog) -> Iterator[Row]:
    """The pairs that the other rule for failures decides differently."""
    if not study.has_failures:
        return
    rule = "zero" if study.manifest.on_failure == "exclude" else "exclude"
    # A task with no failure keeps its panel, and with it the bounds that are already computed.
    panels = [
        other if any(panel.failures.values()) else panel
        for panel, other in zip(
            study.panels, panels_of(study.log, study.manifest, rule), strict=True
        )
    ]
    own, other = study.rankings, StudyRankings(panels, study.plan.questions, study.analysis)
    yield from _changed_verdicts(own.by_task, other.by_task, rule)
    if own.mixture and other.mixture:
        yield from _changed_verdicts(own.overall, other.overall, rule)


def _changed_verdicts(own: list[Ranking], others: list[Ranking], rule: str) -> Iterator[Row]:
    def verdicts(rankings: list[Ranking]) -> dict[tuple[str, ScoreQuestion, str, str], int]:
        return {
            (ranking.panel.task, ranking.question, a, b): verdict
            for ranking in rankings
            for (a, b), verdict in ranking.verdicts.items()
        }

    here, there = verdicts(own), verdicts(others)
    for key in here | there:
        task, question, a, b = key
        if (verdict := here.get(key, 0)) != (otherwise := there.get(key, 0)):
            yield {
                **{"task": task, **_question_columns(question), "method_a": a, "method_b": b},
                **{"verdict": _VERDICTS[verdict], "other_verdict": _VERDICTS[otherwise]},
                "other_rule": rule,
            }
