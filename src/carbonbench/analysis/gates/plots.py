"""The gates' figures, from the rows of their tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from carbonbench.analysis.gates.tables import by_gate
from carbonbench.analysis.gates.words import aim_name, unit_of
from carbonbench.analysis.summary import Pane, Plot, Series
from carbonbench.analysis.tables.rows import Row, Tables, grouped
from carbonbench.analysis.views.series import series_of
from carbonbench.analysis.wording import brief, percent

_GAP, _GAP_TITLE = "gap_to_best_fixed", "Gap to the best fixed policy"


def gate_plots(tables: Tables, confidence: float) -> Iterator[Plot]:
    for name, own in by_gate(tables).items():
        yield from _plots_of(name, own, confidence)
    yield from _side_by_side(tables["gate"])


def _plots_of(name: str, tables: Tables, confidence: float) -> Iterator[Plot]:
    rows = [row for row in tables["gate"] if row["feasible"]]
    if not rows:
        return
    cost = rows[0]["cost_name"]
    unit = unit_of(cost)
    mean_cost = f"Mean cost per episode ({unit})"
    policies = list(grouped(rows, "policy"))
    frozen = (
        "Gates and fixed policies are tuned on dev, and scored on test. The gate's bars are "
        f"{percent(confidence)} intervals. Those of its gaps hold all at once."
    )

    def plot(kind: str, title: str, caption: str, panes: Sequence[Pane]) -> Iterator[Plot]:
        if drawn := [pane for pane in panes if pane.series]:
            yield Plot(
                name=f"gate-{name}-{kind}",
                title=f"{name}: {title}",
                caption=caption,
                panes=drawn,
                labels=policies if drawn[0].series[0].label in policies else [],
                section="gates",
                board=name,
            )

    for aim, own in grouped(rows, "aim").items():
        x, label = ("lambda" if aim == "lambda" else "budget"), aim.replace("_", " ")
        objective = f"Loss + lambda x {cost}" if aim == "lambda" else "Loss (0 to 1)"
        axis = _aim_title(aim, unit)
        gaps = [row for row in own if row["kind"] != "fixed" and row["gap_lo"] is not None]
        values, leads = _lines(own, x, "objective"), _lines(gaps, x, _GAP, "gap")
        yield from plot(
            aim,
            f"the objective against {label}",
            f"{frozen} Lower is better. A fixed policy always takes one action. Oracles "
            "choose with the queries' labels in hand, and are not ranked.",
            [
                Pane(x=axis, y=objective, log_x=True, log_y=True, series=values),
                Pane(x=axis, y=_GAP_TITLE, log_x=True, zero_line=True, series=leads),
            ],
        )
    tail = f"{percent(rows[0]['tail'])} quantile"
    by_aim = grouped(rows, "aim").values()
    means = [line for own in by_aim for line in _lines(own, "cost", "loss", "loss")]
    tails = [
        line.model_copy(update={"style": "hollow" if line.style == "dashed" else "points"})
        for line in _lines(rows, "cost_tail", "loss_tail")
    ]
    yield from plot(
        "frontier",
        "error against cost",
        f"{frozen} A point is one lambda or budget.",
        [
            Pane(x=mean_cost, y="Mean loss (0 to 1)", series=means),
            Pane(x=f"{tail} of the cost ({unit})", y=f"{tail} of the loss", series=tails),
        ],
    )
    actions = _bars(tables["gate_actions"], _action_name, "share", "Share of test episodes", unit)
    yield from plot("actions", "the share of each action", "", actions)
    parts = _bars(tables["gate_costs"], lambda row: row["part"], "cost", mean_cost, unit)
    shared = "Work that the score shares with the chosen action counts once, as the action's."
    yield from plot("costs", "the parts of its cost", shared, parts)
    unseen = (
        "The gate never sees the task. Solid: the gate. Dashed: the best fixed policy for the "
        "same lambda or budget."
    )
    by_task = _by_task(tables["gate_strata"], name, mean_cost)
    yield from plot("severity", "utility against severity", unseen, by_task)
    changes = [f"{row['weight']} x{row['factor']:g}" for row in tables["gate_weights"]]
    titles = {"same_choices": "Share of choices unchanged", _GAP: _GAP_TITLE}
    again = "One weight is halved or doubled, and every policy is tuned again on dev."
    stability = _across(tables["gate_weights"], changes, titles, "points")
    yield from plot("weights", "stability across cost weights", again, stability)


def _side_by_side(rows: Sequence[Row]) -> Iterator[Plot]:
    """Gates on the same tasks at the same cost, such as one for each degradation of a memory."""
    own = [row for row in rows if row["kind"] == "gate" and row["feasible"]]
    titles = {"objective": "Loss + lambda x cost", _GAP: _GAP_TITLE}
    titles |= {"share_retrieving": "Share that retrieves", "share_tuned": "Share that tunes"}
    for alike in grouped(own, "tasks", "cost_name").values():
        if len(grouped(alike, "gate")) > 1:
            yield Plot(
                name=f"gates-beside-{alike[0]['gate']}",
                title="How the gates differ",
                caption="Each gate is calibrated on dev by itself, and scored on test.",
                panes=_across(alike, [row["gate"] for row in alike], titles, "line"),
                section="gates",
            )


def _lines(rows: Sequence[Row], x: str, y: str, ends: str | None = None) -> list[Series]:
    """One a policy. Only the gate's has intervals, which would otherwise hide each other."""
    lines = []
    for policy, own in grouped(rows, "policy").items():
        kind, dashed = own[0]["kind"], own[0]["kind"] == "oracle" or own[0]["reference"]
        style = "dashed" if dashed else "bold" if kind == "gate" else "line"
        lines.append(series_of(policy, own, x, y, ends if kind == "gate" else None, style))
    return lines


def _aim_title(aim: str, unit: str) -> str:
    return f"{aim.replace('_', ' ').capitalize()} ({'loss / ' * (aim == 'lambda')}{unit})"


def _action_name(row: Row) -> str:
    return row["method"] + ("" if row["config"] == "default" else f" ({brief(row['config'])})")


def _bars(
    rows: Sequence[Row], name: Callable[[Row], str], y: str, title: str, unit: str
) -> list[Pane]:
    aims, used = list(dict.fromkeys(map(aim_name, rows))), {name(row) for row in rows if row[y]}
    placed = [row | {"x": aims.index(aim_name(row)), "name": name(row)} for row in rows]
    series = [series_of(n, own, "x", y) for n, own in grouped(placed, "name").items() if n in used]
    ticks = [aim.replace("lambda ", "").replace("budget ", "") for aim in aims]
    x = "; ".join(_aim_title(aim, unit) for aim in grouped(rows, "aim"))
    return [Pane(x=x, y=title, ticks=ticks, stacked=True, series=series)]


def _across(
    rows: Sequence[Row], places: Sequence[str], titles: Mapping[str, str], style: str
) -> list[Pane]:
    """A pane for each column in `titles`, with one series an aim. `places` name the rows."""
    ticks = list(dict.fromkeys(places))
    placed = [
        row | {"x": ticks.index(place), "name": aim_name(row)}
        for row, place in zip(rows, places, strict=True)
    ]
    lines = grouped(placed, "name").items()
    return [
        Pane(
            x="",
            y=title,
            ticks=ticks,
            zero_line=y == _GAP,
            series=[series_of(name, own, "x", y, None, style) for name, own in lines],
        )
        for y, title in titles.items()
        if y == _GAP or any(row[y] for row in rows)
    ]


def _by_task(rows: Sequence[Row], gate: str, mean_cost: str) -> list[Pane]:
    """Against severity where each task has its own, and else task by task."""
    severities = {row["task"]: row["severity"] for row in rows}
    if len(severities) < 2:
        return []
    numeric = len(set(severities.values()) - {None}) == len(severities)
    places = severities if numeric else {task: place for place, task in enumerate(severities)}
    shape: dict[str, Any] = {"x": "Severity"}
    if not numeric:
        shape = {"x": "Task", "ticks": list(severities)}
    placed = [row | {"x": places[row["task"]], "name": aim_name(row)} for row in rows]
    lines = grouped(placed, "name", "policy").items()
    utility = [
        series_of(name, own, "x", "utility", None, "line" if policy == gate else "dashed")
        for (name, policy), own in lines
    ]
    tunes = any(row["share_tuned"] for row in rows)
    y, title = ("share_tuned", "Share that tunes") if tunes else ("cost", mean_cost)
    spent = [series_of(name, own, "x", y) for (name, policy), own in lines if policy == gate]
    return [
        Pane(y="Utility (0 to 1)", series=utility, **shape),
        Pane(y=title, series=spent, **shape),
    ]
