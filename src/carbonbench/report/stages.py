"""The workflow's last three jobs. Each returns the files that it wrote.

Each imports only what it needs, since it may run alone.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from carbonbench.analysis.summary import Summary
from carbonbench.core.files import write_text
from carbonbench.core.startup import collector_paused
from carbonbench.report.latex import latex_text

if TYPE_CHECKING:
    from carbonbench.analysis.statistics import Findings


def statistics(folder: Path) -> list[Path]:
    with collector_paused():
        from carbonbench.analysis.reading.log import log_of
        from carbonbench.analysis.statistics import findings_of
        from carbonbench.results.folder import ResultsFolder

    results = ResultsFolder(folder)
    return write_findings(findings_of(log_of(results), results.manifest, folder), folder)


def write_findings(findings: "Findings", folder: Path) -> list[Path]:
    """The analysis's own files, with the LaTeX of each table."""
    costs = {chart.cost: chart.title for chart in findings.summary.charts}
    written = []
    for table, rows in findings.declared:
        written.append(path := table.latex_path(folder))
        write_text(path, latex_text(table, rows, costs))
    return [*written, *findings.write(folder)]


def figures(folder: Path) -> list[Path]:
    with collector_paused():
        from carbonbench.report.figures.drawing import write_figures

    return write_figures(Summary.read(folder), folder)


def page(folder: Path, exported: Sequence[str] = ()) -> list[Path]:
    """`exported` says what to expect of the chosen model, where the study does not."""
    with collector_paused():
        from carbonbench.analysis.views.advice import overviews_of
        from carbonbench.report.page.writing import write_page

    overviews = overviews_of(folder, exported)
    with collector_paused():  # A large study has many wrong rows, which form no cycles.
        return [write_page(folder, overviews)]
