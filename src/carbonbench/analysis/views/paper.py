"""The results table as figures for one column of a paper: against shots, and as paired gains."""

import re
from collections.abc import Hashable, Iterator, Sequence

import pandas as pd

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.summary import Pane, Plot
from carbonbench.analysis.tables.rows import Row, grouped
from carbonbench.analysis.views.series import series_of
from carbonbench.analysis.views.sweeps import spans_doublings
from carbonbench.analysis.wording import joined, percent, utility_name, utility_title


def paper_plots(results: Sequence[Row], study: AnalysedLog) -> Iterator[Plot]:
    """Hold-outs get no interval here, as their one interval is the recommendation's."""
    held_out = {task for task, info in study.manifest.tasks.items() if info.hold_outs}
    if held_out and (mixture := study.rankings.mixture):
        held_out.add(mixture.task)
    by_task = grouped(results, "task")
    confidence = percent(study.analysis.confidence)
    for name, shots in _sweeps_of_shots(study, list(by_task)):
        rows = [row | {"x": count} for task, count in shots.items() for row in by_task[task]]
        yield _against_shots(name, rows, confidence if held_out.isdisjoint(shots) else None)
    for task, rows in by_task.items():
        if task not in held_out and (gains := [row for row in rows if row["gain_of"]]):
            yield _gains(task, gains, confidence)


def _against_shots(name: str, rows: list[Row], confidence: str | None) -> Plot:
    measure, ends = rows[0]["measure"], "utility" if confidence else None
    bars = f", with {confidence} intervals" if confidence else ", on held-out rows"
    series = [
        series_of(method, own, "x", "utility", ends, "dashed" if is_reference else "line")
        for method, own in grouped(rows, "method").items()
        for is_reference in [own[0]["standing"] == "reference"]
    ]
    log_x = spans_doublings({row["x"] for row in rows})
    return Plot(
        name=f"shots-{name}",
        title=f"{name}: {utility_name(measure)} against shots",
        caption=f"Each method's best config at each number of shots{bars}.",
        panes=[Pane(x="Shots", y=utility_title(measure), log_x=log_x, series=series)],
        column=True,
    )


def _gains(task: str, rows: list[Row], confidence: str) -> Plot:
    own, measure = rows[0]["gain_of"], utility_name(rows[0]["measure"])
    rows = sorted(rows, key=lambda row: row["gain"])
    series = [
        series_of(row["method"], [row | {"x": place}], "x", "gain", "gain", style)
        for place, row in enumerate(rows)
        for style in ["hollow" if row["gain_lo"] <= 0 <= row["gain_hi"] else "points"]
    ]
    y, ticks = f"Gain of {own} in {measure}", [row["method"] for row in rows]
    open_ = [row for row in rows if row["gain_lo"] <= 0 <= row["gain_hi"]]
    hollow = " Hollow: not distinguished." * bool(open_)
    if out := joined((row["method"] for row in open_ if not row["possibly_best"]), limit=3):
        hollow += f" Less evidence rules a method out as the best, as it does {out}."
    return Plot(
        name=f"gain-{task}",
        title=f"{task}: the gain of {own} over each other method",
        caption=f"Best configs, on the same episodes. The {confidence} intervals are widened for "
        f"the number of pairs that are tested.{hollow}",
        panes=[Pane(x="", y=y, ticks=ticks, series=series, zero_line=True, sideways=True)],
        column=True,
    )


def _sweeps_of_shots(study: AnalysedLog, tasks: list[str]) -> Iterator[tuple[str, dict[str, int]]]:
    """Sets of tasks that differ in their shots alone, each with a name and every task's shots."""
    frame = study.log.frame
    if "shots" not in frame:
        return
    tested = frame.loc[frame["split"] == "test", ["task", "shots"]]
    counts = pd.to_numeric(tested["shots"], errors="coerce").groupby(tested["task"])
    means = counts.mean()  # A hold-out's, which are those of its average class, may vary.
    shots = means[means.abs() < float("inf")].round().astype(int)
    alike: dict[Hashable, list[str]] = {}
    for task in (task for task in tasks if task in shots):
        alike.setdefault(_all_but_shots(task, shots[task], study), []).append(task)
    names = set[str]()
    for own in alike.values():
        if len(own) == len({shots[task] for task in own}) > 1:
            name, *others = {_without_shots(task, shots[task]) for task in own}
            name = name if name and not others and name not in names else ", ".join(own)
            names.add(name)
            yield name, {task: int(shots[task]) for task in own}


def _all_but_shots(task: str, shots: int, study: AnalysedLog) -> Hashable:
    """A grid's tasks, and another tool's, are known by their names."""
    info = study.manifest.task(task)
    if ":" in task or not info.dataset.content_hash:
        return _without_shots(task, shots)
    panel = next(panel for panel in study.panels if panel.task == task)
    strata = tuple(frozenset(panel.levels(name)) for name in ("regime", "domain", "severity"))
    drawn = info.description.replace(f"{shots}-shot", "")
    return info.dataset.content_hash, info.family, info.utility, drawn, strata


def _without_shots(task: str, shots: int) -> str:
    """Of `banking:shots=5,ways=2`, `banking-5shot` or `banking_5`."""
    number = rf"(?<![\d.]){shots}(?![\d.])"
    for pattern in (r"(?<=[:,])shots[.=][^,]*,?", rf"{number}[-_ ]?shots?", rf"{number}$"):
        if re.search(pattern, task):
            return re.sub(pattern, "", task, count=1).strip(":,-_ ")
    return task
