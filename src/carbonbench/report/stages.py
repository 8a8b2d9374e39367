"""The workflow's last three jobs. Each returns the files that it wrote.

Each imports only what it needs, since every job is a process of its own.
"""

from pathlib import Path

from carbonbench.analysis.summary import Summary
from carbonbench.core.startup import collector_paused
from carbonbench.results.manifest import Manifest

LOG = "episodes.parquet"


def statistics(folder: Path) -> list[Path]:
    with collector_paused():
        from carbonbench.analysis.reading.log import completed, read_parquet
        from carbonbench.analysis.statistics import findings_of

    manifest = Manifest.read(folder)
    log = completed(read_parquet(folder / LOG), manifest.analysis)
    return findings_of(log, manifest, folder).write(folder)


def figures(folder: Path) -> list[Path]:
    with collector_paused():
        from carbonbench.report.figures.drawing import write_figures

    return write_figures(Summary.read(folder), folder)


def page(folder: Path) -> list[Path]:
    with collector_paused():
        from carbonbench.report.page.writing import write_page

    return [write_page(Summary.read(folder), Manifest.read(folder), folder)]
