"""Prints a recommendation."""

import math
from collections.abc import Iterator

from carbonbench.analysis.deciding.result import Candidate, Recommendation
from carbonbench.analysis.deciding.words import billed, quantity, span, volume_sentence
from carbonbench.cli.terminal import print_table, say
from carbonbench.core.errors import counted
from carbonbench.metering.costs import LATENCIES

_MOST_CONFIGS = 8
_USUAL_COSTS = ("usd", "seconds", "joules", "co2_g")
_STANDINGS = {
    "meets": "",
    "over_budget": "over budget",
    "under_target": "under target",
    "unknown_cost": "cost unknown",
}
_IN_THE_SET = {True: "may be best", False: "not the best"}


def print_recommendation(found: Recommendation) -> None:
    _answer(found)
    if found.choice and found.cost:
        _table(*_bill_rows(found, found.choice))
        _paragraph(*filter(None, [found.caveat]), *_service(found, found.choice))
    _table(*_config_rows(found))
    if any(volume.method for volume in found.volumes):
        adaptations = counted(1 if found.adaptations is None else found.adaptations, "adaptation")
        _paragraph(f"By volume, with {adaptations}: {volume_sentence(found.volumes)}.")
    _paragraph(*(f"Note: {note}" for note in found.notes))
    if found.export:
        rows = "a task's rows" if found.by_task else "your rows"
        _paragraph(f"To fit it on {rows}, and save it:", found.export)


def _answer(found: Recommendation) -> None:
    say(found.headline, "bold")
    if found.choice:
        say(found.expectation)
    _paragraph(*found.verdict)
    _paragraph(found.scope)


def _bill_rows(found: Recommendation, choice: Candidate) -> Iterator[list[str]]:
    yield ["Cost", "Total", "Interval", "Learning once", "A prediction"]
    for cost in dict.fromkeys(filter(None, [*found.budgets, found.cost, *_USUAL_COSTS])):
        if bill := choice.costs.get(cost):
            low, high = (quantity(found, cost, end, bill.value) for end in (bill.lo, bill.hi))
            interval = f"{low} to {high}" * (low != high and math.isfinite(bill.hi))
            parts = (bill.per_adaptation, bill.per_prediction)
            each = ("" if part is None else quantity(found, cost, part) for part in parts)
            yield [found.units[cost].label, billed(found, choice, cost), interval, *each]


def _service(found: Recommendation, choice: Candidate) -> Iterator[str]:
    costs, facts = choice.costs, []
    points = zip(LATENCIES, ("median", "95th percentile"), strict=True)
    if takes := [
        f"{quantity(found, c, costs[c].value)} at the {p}" for c, p in points if c in costs
    ]:
        facts.append(f"A request takes {', and '.join(takes)}.")
    if "seconds" in costs and (start := costs["seconds"].startup):
        facts.append(f"Starting takes {quantity(found, 'seconds', start)}.")
    if peak := costs.get("peak_memory_bytes"):
        facts.append(f"Memory peaks at {quantity(found, 'peak_memory_bytes', peak.value)}.")
    if facts:
        yield " ".join(facts)


def _config_rows(found: Recommendation) -> Iterator[list[str]]:
    configs = found.candidates
    cost = found.units[found.cost].label if found.cost in found.units else found.cost or ""
    yield ["Config", found.utility_name, "Behind the choice" * found.feasible, cost, ""]
    for own in _worth_showing(found):
        bill, standing = found.bill(own), _STANDINGS.get(own.standing, own.standing)
        yield [
            own.name,
            span(own.utility),
            span(own.gap) if own.gap else "",
            billed(found, own, found.cost) if bill else "unknown" * bool(found.cost),
            "chosen" if own is found.choice else standing or _IN_THE_SET[own.possibly_best],
        ]
    if (more := len(configs) - _MOST_CONFIGS) > 0:
        yield [f"and {more:,} more in --json", "", "", "", ""]


def _worth_showing(found: Recommendation) -> list[Candidate]:
    """The first few, and then those that nothing beats for less, however low they rank."""
    configs, cost = found.candidates, found.price
    rivals = [own for own in configs if own.standing not in ("reference", "failed")]
    beaten = [
        any(
            cost(other) < cost(own) and other.utility.value >= own.utility.value for other in rivals
        )
        for own in configs
    ]
    places = sorted(range(len(configs)), key=lambda at: at >= _MOST_CONFIGS // 2 and beaten[at])
    return [configs[at] for at in sorted(places[:_MOST_CONFIGS])]


def _table(header: list[str], *rows: list[str]) -> None:
    print()
    print_table(header, rows)


def _paragraph(*lines: str) -> None:
    if lines:
        say("\n".join(["", *lines]))
