"""Each index's recall against its latency, as its job measured them."""

from collections.abc import Iterator

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.summary import Pane, Plot, Series
from carbonbench.analysis.tables.rows import Row, grouped
from carbonbench.results.manifest import RecallPoint

_FACTS = ("index", "device", "rows", "width", "bytes")


def recall_rows(study: AnalysedLog) -> Iterator[Row]:
    for job in study.manifest.trainings.values():
        facts = {"built": job.label} | {fact: getattr(job.index, fact) for fact in _FACTS}
        for point in job.index.curve:
            yield facts | {name: getattr(point, name) for name in RecallPoint.model_fields}


def recall_plots(rows: list[Row]) -> list[Plot]:
    panes = [
        Pane(
            title=f"Searching {scope}",
            x="Time a key (ms)",
            y="Recall of the 10 nearest (0 to 1)",
            log_x=True,
            series=[_series(points) for points in grouped(own, "index", "built").values()],
        )
        for scope, own in grouped(rows, "searched").items()
    ]
    caption = (
        "Each point is one number of probes. The keys are rows of the memory, in batches of 20, "
        "and an exact search gives the truth. A labelled memory is searched within an episode's "
        "classes."
    )
    plot = Plot(name="recall", title="Recall against latency", caption=caption, panes=panes)
    return [plot] if panes else []


def _series(points: list[Row]) -> Series:
    return Series(
        label=f"{points[0]['index']} {points[0]['built'].removeprefix('the index ')}",
        x=[1000 * point["seconds_per_key"] for point in points],
        y=[point["recall"] for point in points],
        style="line" if len(points) > 1 else "points",
    )
