"""A child's progress: a bar on a terminal or in a notebook, and lines anywhere."""

import random
import sys
import time
from contextlib import ExitStack
from typing import Any, Self

from carbonbench.core import events
from carbonbench.core.errors import counted
from carbonbench.core.text import printable

with ExitStack() as restoring:
    restoring.callback(random.setstate, random.getstate())  # Importing rich draws from it.
    from rich import progress as bars
    from rich.console import Console

_STAGES = {
    "calibrate": "Calibrating the energy meter",
    "episodes": "Drawing the episodes",
    "merge": "Gathering the results",
    "stats": "Computing the statistics",
    "figures": "Drawing the figures",
    "report": "Writing the report",
}
# By the folder of a training's address: how it is announced, under way, done and failed.
_TRAININGS = {
    "trainings": ("To train on the dev split", "Training", "Trained", "Failed to train"),
    "indexes": ("To build", "Building", "Built", "Failed to build"),
    "embeddings": ("To make", "Making", "Made", "Failed to make"),
}
_FIRST_LINE_S, _HEARTBEAT_S = 1, 20
# Of more shards than this, one is named every few seconds.
_MOST_NAMED, _NAMING_S = 60, 5
_REDRAW_S = 0.25


class Progress:
    """Each event goes to the function `_on_<kind>`. Without `shown`, nothing is printed.

    A `brief` one has no line for each job and stage.
    """

    def __init__(self, first_step: str, shown: bool = True, brief: bool = False) -> None:
        self._brief = brief
        self._cell = _notebook_output() if shown else None
        # A notebook paints standard error red.
        self._console = Console(
            stderr=not self._cell, quiet=not shown, force_jupyter=False, highlight=False
        )
        self.bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=1 / _REDRAW_S,
            disable=bool(self._cell) or not (shown and self._console.is_terminal),
        )
        self._lines_only = self.bar.disable and not self._cell
        self._task = self.bar.add_task(first_step, total=None)
        self._began = self._last_drawn = self._last_named = time.monotonic()
        self._line_due, self._stage = self._began + _HEARTBEAT_S, ""
        self._shards: dict[str, tuple[str, int, int]] = {}  # each one's label, start and stop
        self._trainings: dict[str, str] = {}
        self._episodes_done: dict[str, int] = {}
        self._total = self._done = self._finished_shards = 0
        self.started = False
        self.folder: str | None = None  # of the results, once the study is planned
        self.report_stamp: str | None = None

    def __enter__(self) -> Self:
        self.bar.start()
        if self._cell:
            self._cell.display(self.bar.make_tasks_table(self.bar.tasks))
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.bar.stop()
        if self._cell:  # whose bar stays
            end: dict[str, Any] = {} if error else {"completed": 1, "total": 1}
            self.bar.update(self._task, description="Stopped" if error else "Done", **end)
            self._cell.update(self.bar.make_tasks_table(self.bar.tasks))

    def handle(self, kind: str, **facts: Any) -> None:
        getattr(self, f"_on_{kind}")(**facts)

    def refresh(self) -> None:
        """Rich redraws a terminal's bar by itself, but would need ipywidgets for a notebook's."""
        if self._cell and time.monotonic() - self._last_drawn > _REDRAW_S:
            self._cell.update(self.bar.make_tasks_table(self.bar.tasks))
            self._last_drawn = time.monotonic()
        if self._lines_only and time.monotonic() > self._line_due:
            doing, elapsed = self.bar.tasks[0].description, time.monotonic() - self._began
            self._on_note(f"{doing}, after {duration(elapsed)}.")

    def count(self, doing: str, done: int, total: int) -> None:
        """For work that this process does itself."""
        self._show(f"{doing}: {done:,}/{total:,}", done, total)
        self.refresh()

    def _on_note(self, message: str) -> None:
        self._console.out(printable(message))
        self._line_due = time.monotonic() + _HEARTBEAT_S

    def _detail(self, message: str) -> None:
        if not self._brief:
            self._on_note(message)

    def _on_read(self) -> None:
        """Only from here on, so that a mistake in the study's file is all that is printed."""
        self.bar.update(self._task, description="Checking the data and the methods")
        if not self._brief:
            self._line_due = self._began + _FIRST_LINE_S

    def _on_planned(self, folder: str, report_stamp: str) -> None:
        self.folder, self.report_stamp = folder, report_stamp
        self.bar.update(self._task, description="Preparing the jobs")

    def _on_started(
        self, shards: dict[str, tuple[str, int, int]], trainings: dict[str, str], cached: int
    ) -> None:
        """A race starts again with each round."""
        count = sum(stop - start for _, start, stop in shards.values())
        work = f"{counted(count, 'episode')} to run, in {counted(len(shards), 'part')}"
        if self.started:
            racing = counted(len({label for label, _, _ in shards.values()}), "config")
            self._detail(f"Another round, for {racing} in doubt: {work}.")
        else:
            kept = f" {counted(cached, 'episode')} kept from earlier runs." * bool(cached)
            self._detail(f"{work}.{kept}" if count else f"Nothing to run.{kept}")
        self.started, self._total = True, self._total + count
        self._shards |= shards
        self._trainings |= trainings
        for address, label in trainings.items():
            self._detail(f"{_verbs(address)[0]}: {label}.")

    def _on_step(self, training: str, done: int, count: int) -> None:
        label = self._trainings.get(training, "")
        self._show(f"{_verbs(training)[1]} {label}: {done}/{count} steps", done, count)

    def _on_trained(self, training: str, failed: bool) -> None:
        if label := self._trainings.get(training):
            self._detail(f"{_verbs(training)[3 if failed else 2]} {label}.")

    def _on_episode(self, shard: str, done: int) -> None:
        # A requeued job counts from 1 again.
        self._done += done - self._episodes_done.get(shard, 0)
        self._episodes_done[shard] = done
        self._show(f"{self._done}/{self._total} episodes", self._done, self._total)

    def _show(self, count: str, done: int, total: int) -> None:
        # A full bar would stop its spinner and clock, with more stages to come.
        self.bar.update(self._task, description=printable(count), completed=done, total=total + 1)

    def _on_shard(self, shard: str, failures: int) -> None:
        if shard not in self._shards:
            return
        label, start, stop = self._shards[shard]
        self._finished_shards += 1
        self._on_episode(shard, stop - start)
        is_due = len(self._shards) <= _MOST_NAMED or time.monotonic() - self._last_named > _NAMING_S
        if failures or (is_due and not self._cell):  # A notebook keeps every line.
            failed = f", {failures} failed" if failures else ""
            count = f"[{self._finished_shards}/{len(self._shards)}]"
            self._detail(f"{count} {label}, episodes {start}-{stop - 1}{failed}")
            self._last_named = time.monotonic()

    def _on_stage(self, stage: str) -> None:
        if not stage:  # It has ended, and shards follow.
            self._show(f"{self._done}/{self._total} episodes", self._done, self._total)
        elif stage in _STAGES and stage != self._stage:
            self._stage = stage
            self.bar.update(self._task, description=_STAGES[stage])
            if self._lines_only:
                self._detail(f"{_STAGES[stage]}.")


class Forwarded(Progress):
    """In a child that has a child of its own, for its parent to show."""

    def __init__(self) -> None:
        super().__init__("", shown=False)

    def handle(self, kind: str, **facts: Any) -> None:
        events.emit(kind, **facts)
        super().handle(kind, **facts)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _verbs(training: str) -> tuple[str, str, str, str]:
    return _TRAININGS[training.partition("/")[0]]


def _notebook_output() -> Any:
    """One that can be drawn again. None unless this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return ipython.display.DisplayHandle()
    return None
