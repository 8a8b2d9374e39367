"""A federated task's configs: what each sent, who computed, and utility against both."""

from collections.abc import Iterator, Sequence

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.reading.panels import ConfigResult
from carbonbench.analysis.summary import Pane, Plot
from carbonbench.analysis.tables.rows import Row, grouped, mean_columns
from carbonbench.analysis.views.series import series_of
from carbonbench.analysis.wording import percent, span_of, utility_title
from carbonbench.metering.costs import PARTIES
from carbonbench.results.manifest import Manifest

BYTES = "comm_bytes"
_MEANS = (
    *("comm_bytes_up", "comm_rounds"),
    *(f"{cost}_{party}" for cost in ("joules", "flops", "seconds") for party in PARTIES),
)
_AXES = {BYTES: "Bytes an episode, both ways", "flops_client": "FLOPs on the busiest client"}


def communication_rows(study: AnalysedLog) -> Iterator[Row]:
    """points.csv has the intervals that are left out here."""
    for panel in study.panels:
        for entry in (entry for entry in panel.entries if BYTES in entry.costs):
            row: Row = {"task": panel.task, "method": entry.method, "config": entry.config}
            row |= {"mode": _mode(entry), "n": entry.utility.size}
            row |= mean_columns("utility", entry.utility, study.analysis)
            row |= mean_columns(BYTES, entry.costs[BYTES], study.analysis)
            yield row | {c: entry.costs[c].value if c in entry.costs else None for c in _MEANS}


def communication_plots(rows: Sequence[Row], manifest: Manifest) -> Iterator[Plot]:
    for task, own in grouped(rows, "task").items():
        info = manifest.task(task)
        lines = grouped([row | {"line": _label(row, own)} for row in own], "line")
        utility = utility_title(info.utility)
        panes = [_pane(lines, cost, name, utility) for cost, name in _AXES.items()]
        yield Plot(
            name=f"communication-{task}",
            title=f"{task}: {info.utility.replace('_', ' ')} against bytes",
            caption=f"{info.description}. "
            * bool(info.description)
            + f"A point is a config's mean of {span_of((r['n'] for r in own), 'episode')}, with a "
            f"{percent(manifest.analysis.confidence)} interval. Local-only "
            "methods are at 0 bytes. tables/communication.csv names each config.",
            panes=[pane for pane in panes if pane.series],
            section="tracks",
        )


def _pane(lines: dict[str, list[Row]], cost: str, name: str, utility: str) -> Pane:
    known = {label: [row for row in own if row[cost] is not None] for label, own in lines.items()}
    series = [
        series_of(label, own, cost, "utility", "utility", "points")
        for label, own in known.items()
        if own
    ]
    return Pane(x=name, y=utility, series=series, log_x=True)


def _mode(entry: ConfigResult) -> str:
    if not entry.costs[BYTES].value:
        return "local"
    return "hybrid" if entry.knobs.get("mode") == "hybrid" else "server"


def _label(row: Row, rows: Sequence[Row]) -> str:
    """With the mode, where the method has several."""
    modes = {other["mode"] for other in rows if other["method"] == row["method"]}
    return f"{row['method']} ({row['mode']})" if len(modes) > 1 else row["method"]
