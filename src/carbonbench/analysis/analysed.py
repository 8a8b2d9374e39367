"""A log with what its tables share: the gates' replays, the panels, the scores and the ranks."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from carbonbench.analysis.axes import plan_of
from carbonbench.analysis.data_track import check_track
from carbonbench.analysis.gates.as_method import ranked_log
from carbonbench.analysis.gates.findings import gate_findings
from carbonbench.analysis.ranking import StudyRankings
from carbonbench.analysis.reading.checks import check
from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.reading.panels import panels_of
from carbonbench.core.errors import UserError, suggest
from carbonbench.results.manifest import Manifest

T = TypeVar("T")


class AnalysedLog:
    """What every table's builder is given."""

    def __init__(self, logged: Log, manifest: Manifest, folder: Path | None = None) -> None:
        """`logged` has been through `log.completed`. Its `folder` may hold the predictions."""
        check_track(logged, manifest.track)
        check(logged, manifest.analysis)
        self.logged, self.folder = logged, folder
        self.manifest, self.analysis = manifest, manifest.analysis
        self.gates = gate_findings(logged, manifest)
        self.log = ranked_log(logged, self.gates.replays, manifest)
        self.panels = panels_of(self.log, manifest, manifest.on_failure)
        methods = {method for panel in self.panels for method, _ in panel.ran}
        if (own := self.analysis.compare_to) is not None and own not in methods:
            cause = f"The log has no method '{own}'."
            raise UserError(cause, suggest(own, methods), "analysis.compare_to")
        self.plan = plan_of(self.log, self.panels, manifest)
        self._computed: dict[object, Any] = {}

    @cached_property
    def rankings(self) -> StudyRankings:
        return StudyRankings(self.panels, self.plan.questions, self.analysis)

    @property
    def has_failures(self) -> bool:
        return any(any(panel.failures.values()) for panel in self.panels)

    def once(self, compute: Callable[["AnalysedLog"], T]) -> T:
        """For work that several tables share, or a table and the summary."""
        if compute not in self._computed:
            self._computed[compute] = compute(self)
        return self._computed[compute]
