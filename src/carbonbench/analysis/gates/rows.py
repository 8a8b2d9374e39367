"""The rows of the gates' tables: every policy on test, and what lies behind a gate's objective."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.gates.estimates import Estimator, approximate_interval, units_to_decide
from carbonbench.analysis.gates.replay import ORACLE, SPLIT_HALF, GateReplay, Policy
from carbonbench.analysis.gates.runs import GateRuns, Price
from carbonbench.analysis.reading.proxy_cost import logged, terms_of
from carbonbench.analysis.tables.rows import Row, mean_columns
from carbonbench.analysis.tables.table import Builder
from carbonbench.analysis.wording import amount
from carbonbench.policy.calibration import FixedCalibrator
from carbonbench.policy.members import GAIN, Member
from carbonbench.policy.proxy import PRICES, weights_of
from carbonbench.policy.rules import (
    Analytic,
    Fixed,
    Mixture,
    RegressionRule,
    Rule,
    Threshold,
    fails,
    fitted_by,
    taken_by,
)
from carbonbench.policy.settings import Aim
from carbonbench.stats.auc import auc
from carbonbench.stats.means import Mean
from carbonbench.stats.scores import within
from carbonbench.stats.settings import PROXY

# An oracle's gain under this is rounding, and has no shares.
NO_GAIN = 1e-12
# What each weight of a cost is multiplied by, to see whether a gate outlasts that.
FACTORS = (0.5, 2.0)


def policy_rows(study: AnalysedLog) -> list[Row]:
    return list(for_each_aim(_policy_rows)(study))


def for_each_gate(rows: Callable[[GateReplay], Iterator[Row]]) -> Builder:
    return lambda study: (row for replay in study.gates.replays for row in rows(replay))


def for_each_aim(rows: Callable[[GateReplay, Aim], Iterator[Row]]) -> Builder:
    return for_each_gate(lambda replay: (row for aim in replay.gate for row in rows(replay, aim)))


def _aim_columns(replay: GateReplay, aim: Aim) -> Row:
    is_lambda = aim.kind == "lambda"
    return {
        "gate": replay.name,
        "aim": aim.kind,
        "lambda": aim.value if is_lambda else None,
        "budget": None if is_lambda else aim.value,
    }


def _policy_rows(replay: GateReplay, aim: Aim) -> Iterator[Row]:
    best, oracles = replay.best_fixed[aim], list(replay.oracles(aim))
    for policy in (*replay.fixed(aim), replay.gate[aim], *oracles):
        row: Row = {"tasks": " + ".join(replay.planned.weights), "policy": policy.name}
        row |= {"lambda": None, "kind": policy.kind, **_aim_columns(replay, aim)}
        row |= _names(replay, aim, policy) | {"feasible": policy.estimate is not None}
        row |= _means(replay, aim, policy)
        is_best = policy.estimate is not None and policy.estimate is best.estimate
        if is_best:
            row |= {"gap_to_best_fixed": 0.0, "gap_lo": 0.0, "gap_hi": 0.0}
        else:
            ranked = policy.kind != "oracle" and not policy.reference
            rate = replay.corrected_rate if policy.kind == "gate" else replay.analysis.error_rate
            row |= _gap_columns(replay.gap(aim, policy, best), rate, ranked)
        row |= {"best_fixed": is_best, "reference": policy.reference}
        if row.get("verdict") == "better" and overspends(row):
            row["verdict"] = "overspent"  # What it spent beyond the budget may be all its gain.
        if policy.kind == "gate":
            row |= _beside_oracles(replay, aim, oracles)
            read = replay.scores_read(policy.rule) if policy.rule else []
            row["scores"] = "; ".join(replay.planned.scores[at].title for at in read)
        yield row | {"rule": policy.rule and _in_words(policy.rule, replay.members)}
    if replay.with_references:
        yield from (row for row in _policy_rows(replay.with_references, aim) if row["reference"])


def overspends(row: Row) -> bool:
    """Whether a policy that kept to its budget on dev surely did not on test."""
    if row["aim"] == "mean_budget":
        return not within(row["cost_lo"], row["budget"])
    return bool(row["over_budget"])


def _gap_columns(gap: Mean | None, error_rate: float, ranked: bool = True) -> Row:
    if gap is None:
        return dict.fromkeys(("gap_to_best_fixed", "gap_lo", "gap_hi"))
    low, high = gap.interval(error_rate)
    row: Row = {"gap_to_best_fixed": gap.value, "gap_lo": low, "gap_hi": high}
    verdict = "better" if high < 0 else "worse" if low > 0 else "undecided"
    verdict = "same" if not gap.random and gap.value == 0 else verdict
    row |= {"verdict": verdict if ranked else None, "guarantee": gap.guarantee}
    if row["verdict"] == "undecided":
        row["approx_t_lo"], row["approx_t_hi"] = approximate_interval(gap, error_rate)
        row["episodes_to_decide"] = units_to_decide(gap, error_rate)
    return row


def _names(replay: GateReplay, aim: Aim, policy: Policy) -> Row:
    if policy.kind == "gate":
        return {"method": replay.name, "config": aim.label}
    members = [replay.members[action] for action in taken_by(policy.rule)] if policy.rule else []
    methods = dict.fromkeys(member.name for member in members)
    return {"method": "; ".join(methods), "config": "; ".join(m.config for m in members)}


def _means(replay: GateReplay, aim: Aim, policy: Policy) -> Row:
    estimate, outcome = policy.estimate, policy.outcome
    trials, analysis = replay.plain, replay.analysis
    row = mean_columns("objective", replay.objective(aim, estimate) if estimate else None, analysis)
    row |= mean_columns("loss", estimate.loss if estimate else None, analysis)
    row |= mean_columns("cost", estimate.cost if estimate else None, analysis)
    row["cost_name"] = replay.planned.settings.cost
    if outcome is None:
        return row | {"share_tuned": None}
    level, shares = 1 - analysis.quantile, trials.mean(outcome.shares)
    costs, priced = outcome.cost[replay.estimator.priced], replay.estimator.priced_weights
    loss_tail, cost_tail = (
        float(np.quantile(values, level, method="inverted_cdf", weights=weights))
        for values, weights in ((outcome.loss, trials.weights), (costs, priced))
    )
    over = float(priced @ ~within(costs, aim.value)) if aim.kind != "lambda" else None
    return row | {
        "share_tuned": round(float(shares @ replay.tunes), 12),
        "share_retrieving": round(float(shares @ replay.retrieves), 12),
        **{"tail": level, "loss_tail": loss_tail, "cost_tail": cost_tail},
        "over_budget": over,
        "n": replay.estimator.units,
    }


def _beside_oracles(replay: GateReplay, aim: Aim, oracles: Sequence[Policy]) -> Row:
    gate, best, row = replay.gate[aim], replay.best_fixed[aim], Row()
    won = replay.gap(aim, gate, best)
    for policy in oracles:
        name = {ORACLE: "oracle", SPLIT_HALF: "split_half"}[policy.name]
        row |= mean_columns(f"gap_to_{name}", replay.gap(aim, gate, policy), replay.analysis)
        possible, share = replay.gap(aim, policy, best), None
        if won and possible and possible.value < -NO_GAIN:
            share = won.value / possible.value + 0.0
        row[f"share_of_{name}_gain"] = share
    return row


def _in_words(rule: Rule, members: Sequence[Member]) -> str:
    if isinstance(rule, Fixed):
        return f"always {members[rule.action].label}"
    if isinstance(rule, RegressionRule):
        first, *others = (members[action].label for action in rule.actions)
        if not others:
            return f"always {first}"
        return f"{', '.join([first, *others[:-1]])} or {others[-1]}, by their predicted losses"
    if isinstance(rule, Threshold):
        above, below = members[rule.above].label, members[rule.below].label
        return f"{above} if the score is over {amount(rule.tau)}, else {below}"
    if isinstance(rule, Mixture):
        dear, cheap = (_in_words(part, members) for part in (rule.dear, rule.cheap))
        return f"at random, {rule.share:.1%}: {dear}; the rest: {cheap}"
    if isinstance(rule, Analytic):
        c = rule.constants
        return (
            f"least {amount(c.estimation)}/(K+L) + g(r) u + {amount(rule.lam)} cost, with "
            f"g(0) = {amount(c.shift)} and g(r) = {amount(c.tuned_shift)}/r"
        )
    return f"least PAC-Bayes bound + {amount(rule.lam)} cost (a heuristic)"


def action_rows(replay: GateReplay, aim: Aim) -> Iterator[Row]:
    if outcome := replay.gate[aim].outcome:
        shares = replay.plain.mean(outcome.shares)
        for index, action in enumerate(replay.planned.actions):
            row = _aim_columns(replay, aim) | {"method": action.name, "config": action.config}
            yield row | {"tunes": bool(replay.tunes[index]), "share": float(shares[index])}


def part_rows(replay: GateReplay, aim: Aim) -> Iterator[Row]:
    """They sum to the gate's cost. Shared work is the action's."""
    policy = replay.gate[aim]
    if policy.rule is None or policy.outcome is None:
        return
    own, usual = (
        _spent(replay, policy.rule, policy.outcome.shares, price)
        for price in (replay.filled, replay.usual)
    )
    for part, values in own.items():
        cost = float(replay.plain.mean(replay.estimator.spread(values, usual[part])))
        yield _aim_columns(replay, aim) | {"part": part, "cost": cost}


def _spent(
    replay: GateReplay, rule: Rule, shares: np.ndarray, price: Price
) -> dict[str, np.ndarray]:
    """On each part, in each test episode."""
    runs, gated = replay.test, replay.test.trials(price).under(rule)
    parts = {"adapt": price.adapt, "infer": price.total - price.adapt}
    parts = {PRICES[weight]: part for weight, part in _proxy_parts(replay).items()} or parts
    ran = shares * ~fails(rule, runs.evidence)[:, None]
    spent = {name: (ran * values[runs.places]).sum(axis=1) for name, values in parts.items()}
    with_score = (shares * gated.cost).sum(axis=1)
    spent["score"] = with_score - (ran * price.total[runs.places]).sum(axis=1)
    if fitted := fitted_by(rule):
        spent["candidates not taken"] = (shares * gated.cost_with(fitted)).sum(axis=1) - with_score
    return spent


def task_rows(replay: GateReplay) -> Iterator[Row]:
    for number, task in enumerate(replay.planned.weights):
        runs = replay.test.where(kept := replay.test.task == number)
        estimator, severity = Estimator(runs, replay.analysis, replay.raced), _severity(runs)
        for aim, gate in replay.gate.items():
            for policy in (gate, replay.best_fixed[aim]):
                if (outcome := policy.outcome) and policy.spent is not None:
                    utility = estimator.share(1 - outcome.loss[kept])
                    yield {
                        **_aim_columns(replay, aim),
                        **{"task": task, "severity": severity, "policy": policy.name},
                        **mean_columns("utility", utility, replay.analysis),
                        "cost": float(runs.weights @ policy.spent[kept]),
                        "share_tuned": float(runs.weights @ outcome.shares[kept] @ replay.tunes),
                    }


def _severity(runs: GateRuns) -> float | None:
    if "severity" not in runs.frame:
        return None
    levels = pd.to_numeric(pd.unique(runs.labels("severity")), errors="coerce")
    return float(levels[0]) if len(levels) == 1 and np.isfinite(levels[0]) else None


def score_rows(replay: GateReplay) -> Iterator[Row]:
    """Tuning pays where the action that tunes best on dev beats the best one that does not."""
    gate, rivals = replay.planned, []
    for tunes in (True, False):
        if own := [action for action in replay.actions if replay.tunes[action] == tunes]:
            rule = FixedCalibrator(replay.on_dev, own).best(0.0, own)
            rivals += [rule.action] if isinstance(rule, Fixed) else []
    shifted = np.isin(list(gate.weights), gate.shifted)
    on_dev = replay.on_dev.mean(replay.on_dev.loss)[replay.actions]
    best, second = np.argsort(on_dev, stable=True)[:2]
    for column, member in enumerate([*gate.scores, *gate.other_scores]):
        name = GAIN if member.of else member.knobs.get("score", member.name)
        for split, runs in (("dev", replay.dev), ("test", replay.test)):
            scores, loss, places = runs.score_values[:, column], runs.loss(), runs.scores[:, column]
            known, gains = ~np.isnan(scores), loss[:, second] - loss[:, best]
            targets = {
                "shifted": shifted[runs.task],
                "tuning_pays": loss[:, rivals[0]] < loss[:, rivals[-1]],
            }
            yield {
                **{"gate": replay.name, "score": name},
                **{"method": member.name, "config": member.config},
                **{"decides": column < len(gate.scores), "split": split},
                **{"n": len(scores), "failures": int((~known).sum())},
                **{
                    f"auc_{name}": auc(scores[known], positive[known], runs.weights[known])
                    for name, positive in targets.items()
                },
                "share_tuning_pays": float(runs.weights @ targets["tuning_pays"]),
                "correlation_with_gain": _correlation(
                    scores[known], gains[known], runs.weights[known]
                ),
                "cost": runs.mean_of_known(replay.price.total[places]),
                "seconds": runs.mean_of_known(logged(runs.frame, "seconds")[places]),
            }


def _correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float | None:
    if not (len(x) and np.ptp(x) and np.ptp(y)):
        return None
    (xx, xy), (_, yy) = np.cov(x, y, aweights=weights)
    return float(xy / np.sqrt(xx * yy))


def stability_rows(replay: GateReplay) -> Iterator[Row]:
    """Each weight in turn is halved and doubled, and every policy is calibrated again on dev."""
    for weight, part in _weighted_parts(replay).items():
        if not np.nan_to_num(part.total[replay.dev.places]).any():
            continue
        for factor in FACTORS:
            total = replay.price.total + (factor - 1) * part.total
            other = replay.at_price(Price(total, replay.price.adapt + (factor - 1) * part.adapt))
            for aim, before in replay.gate.items():
                after, best = other.gate[aim], other.best_fixed[aim]
                if not (before.rule and before.outcome and after.outcome):
                    continue
                kept = other.following(replay.name, "gate", before.rule)
                same = (before.outcome.shares * after.outcome.shares).sum(axis=1)
                yield {
                    **_aim_columns(replay, aim),
                    **{"weight": weight, "factor": factor},
                    "same_choices": float(other.plain.mean(same)),
                    "objective": _objective(after, aim.lam),
                    "objective_if_not_recalibrated": _objective(kept, aim.lam),
                    **_gap_columns(other.gap(aim, after, best), replay.corrected_rate),
                }


def _objective(policy: Policy, lam: float) -> float | None:
    means = policy.estimate
    return means.loss.value + lam * means.cost.value if means else None


def _weighted_parts(replay: GateReplay) -> dict[str, Price]:
    """What each weight adds to the cost. A measured cost has none, and is scaled as a whole."""
    cost, analysis = replay.planned.settings.cost, replay.analysis
    parts = {weight: Price(part, part) for weight, part in _proxy_parts(replay).items()}
    for name, term in analysis.weighted_costs.get(cost, {}).items():
        price, factor = Price.of(replay.log.frame, name, analysis), term.weight / term.scale
        parts[name] = Price(factor * price.total, factor * price.adapt)
    return parts or {cost: replay.price}


def _proxy_parts(replay: GateReplay) -> dict[str, np.ndarray]:
    """What each of the proxy's weights adds to the log's rows, if that is the gate's cost."""
    if not ((proxy := replay.log.proxy) and replay.planned.settings.cost == PROXY):
        return {}
    priced = terms_of(replay.log.frame, proxy) * weights_of(proxy)
    return dict(zip(PRICES, priced.T, strict=True))
