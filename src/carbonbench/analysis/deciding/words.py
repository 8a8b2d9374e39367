"""A recommendation in plain words: what to deploy, and how sure that is."""

import math
from collections.abc import Iterator, Sequence

from carbonbench.analysis.deciding.cheapest import LIKE_COST
from carbonbench.analysis.deciding.result import Candidate, Interval, Recommendation, Remedy, Volume
from carbonbench.analysis.deciding.workload import FLAT
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.wording import DISTURBED, in_units, joined, percent, share, with_interval
from carbonbench.core.errors import counted
from carbonbench.stats.new_rows import MOST_GROWTH
from carbonbench.stats.scores import reaches, within

_MOST_DOUBTS = 3


def quantity(
    found: Recommendation, cost: str | None, value: float, like: float | None = None
) -> str:
    """With its unit. Times and sizes take the one that suits them, or that suits `like`."""
    unit = found.units[cost].unit if cost in found.units else ""
    return in_units(value, unit or str(cost), like)


def billed(found: Recommendation, own: Candidate, cost: str | None) -> str:
    """A config's total, with what it would be on an idle machine, where that is far less."""
    bill = own.costs[str(cost)]
    total = quantity(found, cost, bill.value)
    if bill.if_idle is None:
        return total + f" ({DISTURBED})" * bill.disturbed
    return f"{total} (about {quantity(found, cost, bill.if_idle)} on an idle machine)"


def caveat(found: Recommendation) -> str:
    if not (found.choice and (bill := found.choice.costs.get("seconds")) and bill.if_idle):
        return ""
    return (
        f"It took {bill.value / bill.if_idle:.1f} times its CPU time. If other work shared the "
        "machine, its time, latency and price are too high: `run --remeasure` on an idle one."
    )


def reason(found: Recommendation) -> str:
    """For the choice under `analysis.deploy`."""
    if not found.runners_up:
        return f"the only config{_within(found) or ' that was tried'}"
    count = len(found.runners_up) + 1
    return f"of {count} configs{_within(found)}, the cheapest that is as good as the best"


def _within(found: Recommendation) -> str:
    limits = joined(f"{cost}={limit:g}" for cost, limit in found.budgets.items())
    return f" within the budget {limits}" * bool(limits)


def headline(found: Recommendation) -> str:
    utility, name, budget = found.utility_name, found.name, _within(found)
    if found.choice is None:
        aim = "is" if found.target is None else f"reaches {utility} {found.target:g}"
        return f"No config {aim}{budget}." if budget or found.target else "No config can be chosen."
    if found.cheapest_as_good:
        return f"Deploy {name}: {reason(found)}."
    if found.target is None:
        unlimited = ", with no budget set" if found.cost else ""
        return f"Deploy {name}: it has the highest {utility}{budget or unlimited}."
    return f"Deploy {name}: the least {found.cost} to reach {utility} {found.target:g}{budget}."


def scope(found: Recommendation, log: Log) -> str:
    """What a cost, and so a budget, is the cost of."""
    if found.cost is None:
        return f"This goes by {found.utility_name} alone, as there are no costs to weigh."
    subject = "Costs and budgets are" if found.budgets else "Costs are"
    if (found.adaptations, found.predictions) == (0, 1):
        return f"{subject} for one prediction."
    if found.predictions is not None and not found.adaptations:
        return f"{subject} totals for {counted(found.predictions, 'prediction')}, without adapting."
    if found.predictions is not None:
        adaptations = counted(found.adaptations or 0, "adaptation")
        return f"{subject} totals for {adaptations} and {counted(found.predictions, 'prediction')}."
    tested = log.frame[log.frame["split"] == "test"]
    queries = "its queries"
    if "n_queries" in tested and tested["n_queries"].dtype.kind in "iuf":
        queries = f"about {counted(round(tested['n_queries'].mean()), 'prediction')}"
    return (
        f"{subject} for one benchmark episode: adapting once, and {queries}. "
        "With --predictions N they are totals for your own volume."
    )


def score_sentence(found: Recommendation, choice: Candidate) -> str:
    basis, subject = found.basis, found.utility_name
    rests_on = counted(choice.episodes, basis.unit)
    if choice.rows:
        subject += " of a few-shot episode" * (not basis.hold_outs) + " on new rows"
        rests_on = f"{distinct_rows(choice.rows, choice.clusters or 0)} in {rests_on}"
    return expectation(subject, choice.utility, basis.confidence, rests_on)


def expectation(subject: str, own: Interval, confidence: float, rests_on: str) -> str:
    return (
        f"Expected {subject}: {share(own.value)}, and between {share(own.lo)} and "
        f"{share(own.hi)} with about {percent(confidence)} confidence, from {rests_on}."
    )


def distinct_rows(rows: int, clusters: int) -> str:
    return f"{rows:,} distinct rows" + f" of {counted(clusters, 'group')}" * (clusters != rows)


def volume_sentence(volumes: Sequence[Volume]) -> str:
    if len(volumes) == 1:
        return f"{volumes[0].name} at any volume"
    first, *later = volumes
    parts = [f"{first.name} up to {counted(first.stop or 0, 'prediction')}"]
    parts += [f"{own.name} up to {own.stop:,}" for own in later[:-1]]
    return ", then ".join([*parts, later[-1].name])


def verdict(found: Recommendation) -> Iterator[str]:
    """How sure the choice is, and what would make it surer. With no choice, what comes nearest."""
    if (choice := found.choice) is None:
        yield from _nearest(found)
        return
    if found.cheapest_as_good:
        yield from _against_other_costs(found, choice)
    elif found.target is None:
        yield from _against_runners_up(found, choice)
        yield from _on_the_best_set(found, choice)
    else:
        yield from _against_target(found, choice, found.target)
    yield from _against_budgets(found, choice)
    for other in unbeaten_references(found):
        yield (
            f"It is not surely better than the reference {other.name}, which scores "
            f"{share(other.utility.value)}."
        )


def unbeaten_references(found: Recommendation) -> list[Candidate]:
    return [o for o in found.others if o.standing == "reference" and o.gap and o.gap.lo <= 0]


def _against_runners_up(found: Recommendation, choice: Candidate) -> Iterator[str]:
    open_ = [rival for rival in found.runners_up if rival.remedy]
    if not found.runners_up:
        yield "It is the only config to choose from."
    elif not open_:
        rival = min(found.runners_up, key=lambda own: own.gap.lo if own.gap else 0)
        whom = "every runner-up, even " * (len(found.runners_up) > 1) + rival.name
        yield f"It surely beats {whom}: by {span(rival.gap)}."
    # Rivals' remedies differ, and would seem to contradict each other. So one rival gets one.
    named = open_[:_MOST_DOUBTS]
    decidable = (r for r in named if r.remedy and r.remedy.more != "neither")
    advised = next(decidable, named[0] if named else None)
    for rival in named:
        doubt = f"It is not distinguished from {rival.name}: its lead is {span(rival.gap)}."
        yield f"{doubt} {_advice(rival.remedy)}" if rival is advised else doubt
    if len(open_) > _MOST_DOUBTS:
        yield f"Nor is it from {counted(len(open_) - _MOST_DOUBTS, 'other config')}."


def _against_other_costs(found: Recommendation, choice: Candidate) -> Iterator[str]:
    """What the best would add, and what the best of the cheaper ones would lose."""
    price = found.price(choice)
    rivals = sorted(found.runners_up, key=lambda own: -own.utility.value)
    if best := next((r for r in rivals if r.gap and r.gap.value < 0), None):
        yield _on_the_best(found, choice, best)
    if cheaper := next((r for r in rivals if LIKE_COST * found.price(r) < price), None):
        worth = "surely worse" if cheaper.gap and cheaper.gap.lo > 0 else "not shown to be as good"
        yield (
            f"Cheaper, but {worth}: {_priced(found, cheaper)}. The choice's lead is "
            f"{span(cheaper.gap)}."
        )


def _on_the_best(found: Recommendation, choice: Candidate, best: Candidate) -> str:
    if best.episodes == choice.episodes:
        return f"The highest score is that of {_priced(found, best)}: it adds {_gain(best.gap)}."
    # Their scores are on different episodes, so the one that adds may show the lower.
    shared = counted(min(best.episodes, choice.episodes), found.basis.unit)
    price = f", for {billed(found, best, found.cost)}" if found.bill(best) else ""
    return f"On the {shared} that both ran, {best.name} adds {_gain(best.gap)}{price}."


def _gain(gap: Interval | None) -> str:
    """A rival's, from the choice's gap to it."""
    assert gap, "every config beside a choice has its gap"
    return span(Interval(value=-gap.value, lo=-gap.hi, hi=-gap.lo))


def _on_the_best_set(found: Recommendation, choice: Candidate) -> Iterator[str]:
    if len(members := [own for own in found.candidates if own.possibly_best]) < 2:
        return
    budget = " within the budget" * bool(found.budgets)
    names = (
        own.name + " (should it fit after all)" * (own.standing == "over_budget") for own in members
    )
    yield f"The best config{budget} is one of {joined(names)}."
    if (cheapest := found.cheapest) is None:
        return
    loses = f"loses at most {share(cheapest.most_lost)} of {found.utility_name}"
    key = cheapest.method, cheapest.config
    own = next(other for other in found.candidates if (other.method, other.config) == key)
    them = "them" if all(map(found.bill, members)) else "those whose cost is known"
    if own is choice:
        yield f"The choice is the cheapest of {them}, and {loses}."
        return
    theirs = billed(found, own, found.cost)
    instead = f" in place of {billed(found, choice, found.cost)}" if found.bill(choice) else ""
    yield f"Taking the cheapest of {them}, {own.name}, for {theirs}{instead}, {loses}."


def _against_target(found: Recommendation, choice: Candidate, target: float) -> Iterator[str]:
    safe = None
    if found.remedy is None:
        yield f"It surely reaches {target:g}."
    else:
        yield f"It may fall short of {target:g} on new data. {_advice(found.remedy)}"
        if safe := next((r for r in found.runners_up if reaches(r.utility.lo, target)), None):
            yield f"The cheapest that surely reaches it is {_priced(found, safe)}."
        else:
            yield "No config surely reaches it."
    own = choice.costs[cost := str(found.cost)]
    if alike := [r.name for r in found.runners_up if r.costs[cost].lo < own.hi]:
        yield f"It is not surely cheaper than {joined(alike, 'or', _MOST_DOUBTS)}."
    short = [other for other in found.others if other.standing == "under_target"]
    maybe = [o for o in short if reaches(o.utility.hi, target) and found.price(o) < own.value]
    if maybe:
        cheaper = joined((_priced(found, other) for other in maybe), limit=_MOST_DOUBTS)
        yield f"Cheaper, and not surely under the target: {cheaper}."
    best = max(found.runners_up, key=lambda rival: rival.utility.value, default=choice)
    if best is not safe and best.gap and best.gap.hi < 0:
        yield f"Surely better, if you can pay for it: {_priced(found, best)}."


def _against_budgets(found: Recommendation, choice: Candidate) -> Iterator[str]:
    for cost, limit in found.budgets.items():
        if math.isfinite(high := choice.costs[cost].hi) and not within(high, limit):
            yield f"It may pass the budget: {cost} could be up to {quantity(found, cost, high)}."
    over = [other for other in found.others if other.standing == "over_budget"]
    best = max(over, key=lambda other: other.utility.value, default=None)
    if best and best.gap and best.gap.value < 0 and found.target is None:
        bills = ((best.costs[cost], limit) for cost, limit in found.budgets.items())
        might = all(math.isfinite(own.hi) and within(own.lo, limit) for own, limit in bills)
        yield (
            f"{'Just over' if might else 'Over'} the budget, {best.name} would add "
            f"{_gain(best.gap)} for {_needs(found, best)}."
        )


def _nearest(found: Recommendation) -> Iterator[str]:
    if short := [other for other in found.others if other.standing == "under_target"]:
        best = max(short, key=lambda other: other.utility.value)
        chance = "may yet reach" if reaches(best.utility.hi, found.target or 0) else "surely misses"
        yield (
            f"The best{' within the budget' * bool(found.budgets)} is {best.name}, with "
            f"{span(best.utility)}: it {chance} the target. More labelled rows or a stronger "
            "method may raise that."
        )
    over = [other for other in found.others if other.standing == "over_budget"]
    if able := [other for other in over if reaches(other.utility.value, found.target or 0)]:
        # A budget of 0 is as good as a tiny one, for telling which config is nearest.
        limits = {cost: limit or 1e-300 for cost, limit in found.budgets.items()}
        near = min(able, key=lambda o: max(o.costs[c].value / b for c, b in limits.items()))
        reaching = " that reaches the target" * (found.target is not None)
        yield f"The nearest{reaching} is {near.name}, which needs {_needs(found, near)}."
        if (found.predictions or 0) > 1 and not set(found.budgets) <= set(FLAT):
            yield "The budget is for the whole workload, and not for each prediction."


def _advice(remedy: Remedy | None) -> str:
    if remedy and remedy.more == "rows":
        episodes = f", and run {remedy.episodes:,} episodes" if remedy.episodes else ""
        return (
            f"To decide, label more rows: about {remedy.rows:,} more{episodes}. "
            "More episodes alone would not."
        )
    if remedy and remedy.more == "episodes":
        return f"To decide, run more episodes: about {remedy.episodes:,} in all."
    return f"That is too close to decide, even with {MOST_GROWTH} times the data."


def _priced(found: Recommendation, own: Candidate) -> str:
    price = f" for {billed(found, own, found.cost)}" if found.bill(own) else ""
    return f"{own.name}, with {share(own.utility.value)}{price}"


def _needs(found: Recommendation, own: Candidate) -> str:
    return joined(billed(found, own, cost) for cost in found.budgets)


def span(interval: Interval | None) -> str:
    assert interval, "every config beside a choice has its gap"
    return with_interval(interval.value, interval.lo, interval.hi)
