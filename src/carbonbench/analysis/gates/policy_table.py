"""The rows of `gate.csv`: every policy on test, beside the best fixed one and the oracles."""

from collections.abc import Iterator, Sequence

import numpy as np

from carbonbench.analysis.gates.estimates import approximate_interval, units_to_decide
from carbonbench.analysis.gates.replay import ORACLE, SPLIT_HALF, Policy, Replay, member_name
from carbonbench.analysis.tables.rows import Row, mean_columns
from carbonbench.analysis.wording import amount
from carbonbench.policy.frozen import Member
from carbonbench.policy.rules import Analytic, Fixed, Mixture, Rule, Threshold, taken_by
from carbonbench.policy.settings import Aim
from carbonbench.stats.means import Mean
from carbonbench.stats.scores import within
from carbonbench.stats.settings import Analysis

# An oracle's gain under this is rounding, and has no shares.
NO_GAIN = 1e-12


def aim_columns(replay: Replay, aim: Aim) -> Row:
    is_lambda = aim.kind == "lambda"
    return {
        "gate": replay.name,
        "aim": aim.kind,
        "lambda": aim.value if is_lambda else None,
        "budget": None if is_lambda else aim.value,
    }


def policy_rows(replay: Replay, aim: Aim, analysis: Analysis) -> Iterator[Row]:
    best, oracles = replay.best_fixed[aim], list(replay.oracles(aim))
    for policy in (*replay.fixed(aim), replay.gate[aim], *oracles):
        row: Row = {"tasks": " + ".join(replay.planned.weights), "policy": policy.name}
        row |= {"lambda": None, "kind": policy.kind, **aim_columns(replay, aim)}
        row |= _names(replay, aim, policy) | {"feasible": policy.estimate is not None}
        row |= _means(replay, aim, policy, analysis)
        is_best = policy.estimate is not None and policy.estimate is best.estimate
        if is_best:
            row |= {"gap_to_best_fixed": 0.0, "gap_lo": 0.0, "gap_hi": 0.0}
        else:
            gap = replay.gap(aim, policy, best)
            row |= gap_columns(
                gap, analysis, ranked=policy.kind != "oracle" and not policy.reference
            )
        row |= {"best_fixed": is_best, "reference": policy.reference}
        if policy.kind == "gate":
            row |= _beside_oracles(replay, aim, oracles, analysis)
        yield row | {"rule": policy.rule and in_words(policy.rule, replay.members)}


def gap_columns(gap: Mean | None, analysis: Analysis, ranked: bool = True) -> Row:
    if gap is None:
        return dict.fromkeys(("gap_to_best_fixed", "gap_lo", "gap_hi"))
    low, high = gap.interval(analysis.error_rate)
    row: Row = {"gap_to_best_fixed": gap.value, "gap_lo": low, "gap_hi": high}
    verdict = "better" if high < 0 else "worse" if low > 0 else "undecided"
    verdict = "same" if not gap.random and gap.value == 0 else verdict
    row |= {"verdict": verdict if ranked else None, "guarantee": gap.guarantee}
    if row["verdict"] == "undecided":
        row["approx_t_lo"], row["approx_t_hi"] = approximate_interval(gap, analysis.error_rate)
        row["episodes_to_decide"] = units_to_decide(gap, analysis.error_rate)
    return row


def _names(replay: Replay, aim: Aim, policy: Policy) -> Row:
    if policy.kind == "gate":
        return {"method": replay.name, "config": aim.label}
    members = [replay.members[action] for action in taken_by(policy.rule)] if policy.rule else []
    methods = dict.fromkeys(member.name for member in members)
    return {"method": "; ".join(methods), "config": "; ".join(m.config for m in members)}


def _means(replay: Replay, aim: Aim, policy: Policy, analysis: Analysis) -> Row:
    estimate, outcome, trials = policy.estimate, policy.outcome, replay.plain
    row = mean_columns("objective", replay.objective(aim, estimate) if estimate else None, analysis)
    row |= mean_columns("loss", estimate.loss if estimate else None, analysis)
    row |= mean_columns("cost", estimate.cost if estimate else None, analysis)
    row["cost_name"] = replay.planned.settings.cost
    if outcome is None:
        return row | {"share_tuned": None}
    level, shares = 1 - analysis.quantile, trials.mean(outcome.shares)
    loss_tail, cost_tail = (
        float(np.quantile(values, level, method="inverted_cdf", weights=trials.weights))
        for values in (outcome.loss, outcome.cost)
    )
    over = float(trials.mean(~within(outcome.cost, aim.value))) if aim.kind != "lambda" else None
    return row | {
        "share_tuned": round(float(shares @ replay.tunes), 12),
        "share_retrieving": round(float(shares @ replay.retrieves), 12),
        **{"tail": level, "loss_tail": loss_tail, "cost_tail": cost_tail},
        "over_budget": over,
        "n": replay.estimator.units,
    }


def _beside_oracles(replay: Replay, aim: Aim, oracles: Sequence[Policy], analysis: Analysis) -> Row:
    gate, best, row = replay.gate[aim], replay.best_fixed[aim], Row()
    won = replay.gap(aim, gate, best)
    for policy in oracles:
        name = {ORACLE: "oracle", SPLIT_HALF: "split_half"}[policy.name]
        row |= mean_columns(f"gap_to_{name}", replay.gap(aim, gate, policy), analysis)
        possible, share = replay.gap(aim, policy, best), None
        if won and possible and possible.value < -NO_GAIN:
            share = won.value / possible.value + 0.0
        row[f"share_of_{name}_gain"] = share
    return row


def in_words(rule: Rule, members: Sequence[Member]) -> str:
    if isinstance(rule, Fixed):
        return f"always {member_name(members[rule.action])}"
    if isinstance(rule, Threshold):
        above, below = (member_name(members[action]) for action in (rule.above, rule.below))
        return f"{above} if the score is over {amount(rule.tau)}, else {below}"
    if isinstance(rule, Mixture):
        dear, cheap = (in_words(part, members) for part in (rule.dear, rule.cheap))
        return f"at random, {rule.share:.1%}: {dear}; the rest: {cheap}"
    if isinstance(rule, Analytic):
        c = rule.constants
        return (
            f"least {amount(c.estimation)}/(K+L) + g(r) u + {amount(rule.lam)} cost, with "
            f"g(0) = {amount(c.shift)} and g(r) = {amount(c.tuned_shift)}/r"
        )
    return f"least PAC-Bayes bound + {amount(rule.lam)} cost (a heuristic)"
