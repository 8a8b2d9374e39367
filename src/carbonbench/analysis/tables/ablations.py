"""What changes when one knob alone changes."""

import json
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from carbonbench.analysis.axes import Plan, Question
from carbonbench.analysis.contest import Contest
from carbonbench.analysis.reading.panels import Entry, Panel
from carbonbench.analysis.tables.scores import Row
from carbonbench.core.errors import UserError, suggest
from carbonbench.stats.means import Mean, weighted_sum
from carbonbench.stats.settings import Ablation, Analysis
from carbonbench.stats.units import natural_key


def check_ablations(panels: Sequence[Panel], analysis: Analysis) -> None:
    methods = {method for panel in panels for method, _ in panel.failures}
    for index, ablation in enumerate(analysis.ablations):
        place = f"analysis.ablations.{index}"
        if ablation.method not in methods:
            cause = f"The log has no method '{ablation.method}'."
            raise UserError(cause, suggest(ablation.method, methods), place)
        own = [entry for panel in panels for entry in panel.by_method().get(ablation.method, [])]
        knobs = {knob for entry in own for knob in entry.knobs}
        if own and ablation.knob not in knobs:
            fix = suggest(ablation.knob, knobs)
            raise UserError(
                f"The method '{ablation.method}' has no knob '{ablation.knob}' in the log.",
                fix if knobs else "Add a `knobs` column, or label its configs like `rank=8`.",
                place,
            )


def ablation_rows(
    panel: Panel, ablation: Ablation, plan: Plan, analysis: Analysis
) -> Iterator[Row]:
    """For each two values, over the settings of the other knobs that ran with both."""
    if panel.diagnostic and ablation.method in panel.diagnostic.by_method():
        panel, split = panel.diagnostic, "diagnostic"
    else:
        split = "test"
    contest = Contest(panel, analysis)
    by_value: dict[str, dict[str, Entry]] = {}
    for entry in panel.by_method().get(ablation.method, []):
        others = {knob: value for knob, value in entry.knobs.items() if knob != ablation.knob}
        value = _shown(entry.knobs.get(ablation.knob))
        by_value.setdefault(value, {})[json.dumps(others, sort_keys=True)] = entry
    for start, end in combinations(sorted(by_value, key=_value_order), 2):
        shared = [others for others in by_value[start] if others in by_value[end]]
        matches = [(by_value[start][others], by_value[end][others]) for others in shared]
        where = {"task": panel.task, "method": ablation.method, "knob": ablation.knob}
        for change in _changes(matches, contest, plan) if matches else ():
            yield {**where, "from": start, "to": end, **change, "split": split}


def _changes(matches: list[tuple[Entry, Entry]], contest: Contest, plan: Plan) -> Iterator[Row]:
    error_rate = contest.analysis.error_rate

    def row(quantity: str, change: float, ends: tuple[float, float], guarantee: str) -> Row:
        found = {"quantity": quantity, "change": change, "lo": ends[0], "hi": ends[1]}
        return {**found, "guarantee": guarantee}

    def mean_change(quantity: str, changes: list[Mean]) -> Row:
        mean = weighted_sum(changes, [1 / len(changes)] * len(changes))
        return row(quantity, mean.value, mean.interval(error_rate), mean.guarantee)

    def known(costs: Sequence[str]) -> list[tuple[Entry, Entry]]:
        return [m for m in matches if all(cost in entry.costs for entry in m for cost in costs)]

    yield mean_change("utility", [after.utility.minus(before.utility) for before, after in matches])
    for cost in dict.fromkeys(cost for before, _ in matches for cost in before.costs):
        if cost != "co2_g" and (own := known([cost])):
            yield mean_change(cost, [after.costs[cost].minus(b.costs[cost]) for b, after in own])
    for question in plan.questions:
        if own := known(question.costs):
            score = question.score
            before, after = (
                contest.side(list(entries), question.costs, score)
                for entries in zip(*own, strict=True)
            )
            pair = contest.pair(after, before)
            ends = pair.interval(score, error_rate)
            yield row(_quantity(question), pair.gap(score), ends, pair.guarantee)


def _quantity(question: Question) -> str:
    at = "" if question.at is None else f", {question.at:g}"
    return f"{question.score.metric}({question.name}{at})"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _value_order(value: str) -> tuple:
    if value in ("none", "null"):  # The control, from which a reader expects the change.
        return -1, value
    try:
        return 0, float(value)
    except ValueError:
        return 1, natural_key(value)
