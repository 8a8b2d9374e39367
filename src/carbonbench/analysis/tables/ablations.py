"""What changes when one knob alone changes: the table, and its changes in utility for a reader."""

import json
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.axes import ScorePlan, ScoreQuestion
from carbonbench.analysis.ranking import Ranker
from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.analysis.summary import Board, Pane, Plot
from carbonbench.analysis.tables.rows import Row, grouped
from carbonbench.analysis.views.series import paged, series_of
from carbonbench.analysis.wording import joined, percent, with_interval
from carbonbench.core.errors import UserError, counted, suggest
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


def ablation_rows(study: AnalysedLog) -> Iterator[Row]:
    for ablation, panel in product(study.analysis.ablations, study.panels):
        yield from _ablated(panel, ablation, study.plan, study.analysis)


def _ablated(
    panel: Panel, ablation: Ablation, plan: ScorePlan, analysis: Analysis
) -> Iterator[Row]:
    """For each two values, over the settings of the other knobs that ran with both."""
    if panel.diagnostic and ablation.method in panel.diagnostic.by_method():
        panel, split = panel.diagnostic, "diagnostic"
    else:
        split = "test"
    ranker = Ranker(panel, analysis)
    by_value: dict[str, dict[str, ConfigResult]] = {}
    for entry in panel.by_method().get(ablation.method, []):
        others = {knob: value for knob, value in entry.knobs.items() if knob != ablation.knob}
        value = _shown(entry.knobs.get(ablation.knob))
        by_value.setdefault(value, {})[json.dumps(others, sort_keys=True)] = entry
    for start, end in combinations(sorted(by_value, key=_value_order), 2):
        shared = [others for others in by_value[start] if others in by_value[end]]
        matches = [(by_value[start][others], by_value[end][others]) for others in shared]
        where = {"task": panel.task, "method": ablation.method, "knob": ablation.knob}
        for change in _changes(matches, ranker, plan) if matches else ():
            yield {**where, "from": start, "to": end, **change, "split": split}


def _changes(
    matches: list[tuple[ConfigResult, ConfigResult]], ranker: Ranker, plan: ScorePlan
) -> Iterator[Row]:
    error_rate = ranker.analysis.error_rate

    def row(quantity: str, change: float, ends: tuple[float, float], guarantee: str) -> Row:
        found = {"quantity": quantity, "change": change, "lo": ends[0], "hi": ends[1]}
        return {**found, "guarantee": guarantee}

    def mean_change(quantity: str, changes: list[Mean]) -> Row:
        mean = weighted_sum(changes, [1 / len(changes)] * len(changes))
        return row(quantity, mean.value, mean.interval(error_rate), mean.guarantee)

    def known(costs: Sequence[str]) -> list[tuple[ConfigResult, ConfigResult]]:
        return [m for m in matches if all(cost in entry.costs for entry in m for cost in costs)]

    yield mean_change("utility", [after.utility.minus(before.utility) for before, after in matches])
    for cost in dict.fromkeys(cost for before, _ in matches for cost in before.costs):
        if cost != "co2_g" and (own := known([cost])):
            yield mean_change(cost, [after.costs[cost].minus(b.costs[cost]) for b, after in own])
    for question in plan.questions:
        if question.costs and (own := known(question.costs)):
            score = question.score
            before, after = (
                ranker.side(list(entries), question.costs, score)
                for entries in zip(*own, strict=True)
            )
            pair = ranker.pair(after, before)
            ends = pair.interval(score, error_rate)
            fits = all(score.feasible(own.costs, own.utilities) for own in pair.sides(1))
            yield row(_quantity(question), pair.gap(score), ends, pair.guarantee) | {
                "feasible": fits
            }


def _quantity(question: ScoreQuestion) -> str:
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


def ablation_cautions(rows: Sequence[Row], analysis: Analysis) -> Iterator[str]:
    found = _by_ablation(rows)
    for ablation in analysis.ablations:
        if (ablation.method, ablation.knob) not in found:
            yield f"No two configs of {ablation.method} differ in {ablation.knob} alone."


def ablation_boards(rows: Sequence[Row], analysis: Analysis) -> Iterator[Board]:
    for (method, knob), own in _by_ablation(rows).items():
        verdicts = [_verdict(row) for row in own]
        tally = joined(
            word + f" in {counted(verdicts.count(word), 'comparison')}" * (len(own) > 1)
            for word in dict.fromkeys(verdicts)
        )
        yield Board(
            task=method,
            description=f"the knob {knob}",
            headline=f"When {knob} alone changes, the utility is {tally}.",
            caption=_caption(analysis),
            header=["Task", "From", "To", "Change in utility", "Verdict", "Split"],
            rows=[
                [row["task"], row["from"], row["to"], _change(row), _verdict(row), row["split"]]
                for row in own
            ],
            answers=[],
        )


def ablation_plots(rows: Sequence[Row], analysis: Analysis) -> Iterator[Plot]:
    for (method, knob), own in _by_ablation(rows).items():
        yield from paged(
            Plot(
                name=f"ablation-{method}-{knob}",
                title=f"{method}: the change in utility when {knob} alone changes",
                caption=_caption(analysis),
                panes=[_pane(task, changes) for task, changes in grouped(own, "task").items()],
                section="ablations",
            )
        )


def _by_ablation(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    return grouped([row for row in rows if row["quantity"] == "utility"], "method", "knob")


def _pane(task: str, rows: list[Row]) -> Pane:
    """Every value against the first. The table has the other pairs."""
    first = [row for row in rows if row["from"] == rows[0]["from"]]
    points = [
        {"x": place, "y": row["change"], "y_lo": row["lo"], "y_hi": row["hi"]}
        for place, row in enumerate(first)
    ]
    return Pane(
        title=task,
        x=f"{rows[0]['knob']}, in place of {rows[0]['from']}",
        y="Change in utility (-1 to 1)",
        ticks=[row["to"] for row in first],
        zero_line=True,
        series=[series_of(rows[0]["method"], points, "x", "y", "y", "points")],
    )


def _change(row: Row) -> str:
    return with_interval(row["change"], row["lo"], row["hi"])


def _verdict(row: Row) -> str:
    if row["lo"] <= 0 <= row["hi"]:
        return "not surely different"
    return "surely higher" if row["lo"] > 0 else "surely lower"


def _caption(analysis: Analysis) -> str:
    return (
        "Paired by episode, and averaged over the other knobs. The intervals are at "
        f"{percent(analysis.confidence)} confidence, and are not widened for their number."
    )
