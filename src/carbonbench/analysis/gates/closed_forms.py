"""What an analytic gate's fitted model says beyond its grid: L*, r* and the break-even score."""

import math
from collections.abc import Iterator

import numpy as np

from carbonbench.analysis.gates.replay import Replay, member_name
from carbonbench.analysis.wording import amount
from carbonbench.policy.proxy import fit_prices
from carbonbench.policy.rules import Analytic


def closed_form_sentences(replay: Replay) -> Iterator[str]:
    size = float(replay.on_dev.mean(replay.on_dev.evidence.support_size))
    for aim, policy in replay.gate.items():
        if aim.lam and isinstance(rule := policy.rule, Analytic):
            facts = [*_optima(rule, size), *_break_even(replay, rule, size)]
            yield from [f"At lambda {aim.lam:g}: {'; '.join(facts)}."] if facts else []


def _optima(rule: Analytic, size: float) -> Iterator[str]:
    """The prices of an example and of a rank are those that fit the actions' costs."""
    sizes = np.transpose([rule.retrieved, rule.ranks])
    prices, identified = fit_prices(sizes, np.array(rule.costs))
    example, rank = rule.lam * prices * identified
    if example:
        yield f"L* = {amount(rule.constants.best_retrieved(size, example))}"
    if rank:
        yield f"r* = {amount(rule.constants.best_rank(1.0, rank))} sqrt(u)"


def _break_even(replay: Replay, rule: Analytic, size: float) -> Iterator[str]:
    """Between the cheapest action that only tunes and the cheapest that only retrieves."""
    places = np.argsort(rule.costs, kind="stable")
    tuning = next((at for at in places if rule.ranks[at] and not rule.retrieved[at]), None)
    context = next((at for at in places if rule.retrieved[at] and not rule.ranks[at]), None)
    if tuning is None or context is None:
        return
    penalty = rule.lam * (rule.costs[tuning] - rule.costs[context])
    tau = rule.constants.break_even(size, rule.retrieved[context], rule.ranks[tuning], penalty)
    if math.isfinite(tau):
        tuned, prompted = (
            member_name(replay.members[rule.actions[at]]) for at in (tuning, context)
        )
        yield f"{tuned} beats {prompted} where u is over {amount(tau)}"
