"""Whether a gate's choices and its lead outlast other weights of its cost."""

from collections.abc import Iterator

from carbonbench.analysis.gates.policy_table import aim_columns, gap_columns
from carbonbench.analysis.gates.replay import Replay
from carbonbench.analysis.gates.sheet import Price
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.proxy_cost import terms_of
from carbonbench.analysis.tables.rows import Row
from carbonbench.policy.proxy import PRICES, weights_of
from carbonbench.policy.trials import Outcome, Trials
from carbonbench.stats.settings import PROXY, Analysis

FACTORS = (0.5, 2.0)


def stability_rows(replay: Replay, log: Log, analysis: Analysis) -> Iterator[Row]:
    """Each weight in turn is halved and doubled, and every policy is calibrated again on dev."""
    for weight, part in _parts(replay, log, analysis).items():
        if not part.total[replay.dev.places].any():
            continue
        for factor in FACTORS:
            total = replay.price.total + (factor - 1) * part.total
            other = replay.at_price(Price(total, replay.price.adapt + (factor - 1) * part.adapt))
            for aim, before in replay.gate.items():
                after, best = other.gate[aim], other.best_fixed[aim]
                if not (before.rule and before.outcome and after.outcome):
                    continue
                kept = _objective(other.gated, other.gated.following(before.rule), aim.lam)
                same = (before.outcome.shares * after.outcome.shares).sum(axis=1)
                yield {
                    **aim_columns(replay, aim),
                    **{"weight": weight, "factor": factor},
                    "same_choices": float(other.gated.mean(same)),
                    "objective": _objective(other.gated, after.outcome, aim.lam),
                    "objective_if_not_recalibrated": kept,
                    **gap_columns(other.gap(aim, after, best), analysis),
                }


def _objective(trials: Trials, outcome: Outcome, lam: float) -> float:
    return float(trials.mean(outcome.loss + lam * outcome.cost))


def _parts(replay: Replay, log: Log, analysis: Analysis) -> dict[str, Price]:
    """What each weight adds to the cost. A measured cost has none, and is scaled as a whole."""
    cost = replay.planned.settings.cost
    if log.proxy and cost == PROXY:
        priced = terms_of(log.frame, log.proxy) * weights_of(log.proxy)
        return {name: Price(part, part) for name, part in zip(PRICES, priced.T, strict=True)}
    parts = {}
    for name, term in analysis.weighted_costs.get(cost, {}).items():
        price, factor = Price.of(log.frame, name, analysis), term.weight / term.scale
        parts[name] = Price(factor * price.total, factor * price.adapt)
    return parts or {cost: replay.price}
