"""The ablations' changes in utility, in words and as figures."""

from collections.abc import Iterator, Sequence

from carbonbench.analysis.summary import Board, Pane, Plot
from carbonbench.analysis.tables.scores import Row
from carbonbench.analysis.views.series import grouped, paged, series_of
from carbonbench.analysis.wording import percent, with_interval
from carbonbench.core.errors import counted
from carbonbench.stats.settings import Analysis


def ablation_boards(rows: Sequence[Row], analysis: Analysis) -> Iterator[Board]:
    for (method, knob), own in _by_ablation(rows).items():
        verdicts = [_verdict(row) for row in own]
        tally = [f"{verdicts.count(word)} {word}" for word in dict.fromkeys(verdicts)]
        yield Board(
            task=method,
            description=f"the knob {knob}",
            headline=f"Utility, in {counted(len(own), 'comparison')}: {', '.join(tally)}.",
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
    return "surely higher" if row["lo"] > 0 else "surely lower" if row["hi"] < 0 else "undecided"


def _caption(analysis: Analysis) -> str:
    return (
        "Paired by episode, and averaged over the other knobs. Each interval stands alone, at "
        f"{percent(analysis.confidence)} confidence."
    )
