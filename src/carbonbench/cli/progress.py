"""A run's progress: a bar on a terminal, and lines anywhere."""

import time
from typing import Any

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from carbonbench.cli.terminal import duration, plain_console
from carbonbench.core.errors import counted
from carbonbench.core.text import printable

_STAGES = {
    "merge": "Merging the shards",
    "stats": "Computing the statistics",
    "figures": "Drawing the figures",
    "report": "Writing the report",
}
_HEARTBEAT_S = 20


class RunProgress:
    """Each event goes to the function `_on_<kind>`."""

    def __init__(self) -> None:
        self._console = plain_console(stderr=True)
        self.bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self.bar.add_task("Checking the study", total=None)
        self._began = self._last_line = time.monotonic()
        self._shards: dict[str, list[Any]] = {}
        self._trainings: dict[str, str] = {}
        self._episodes_done: dict[str, int] = {}
        self._total = self._done = self._finished_shards = 0
        self.planned: dict[str, Any] | None = None
        self.started = False
        self.mistakes: list[str] = []

    def handle(self, event: dict[str, Any]) -> None:
        getattr(self, f"_on_{event.pop('kind')}")(**event)

    def _on_note(self, message: str) -> None:
        self._console.print(printable(message), soft_wrap=True)
        self._last_line = time.monotonic()

    def _on_mistake(self, message: str) -> None:
        if message not in self.mistakes:
            self.mistakes.append(message)

    def _on_planned(self, **planned: Any) -> None:
        self.planned = planned
        self.bar.update(self._task, description="Preparing the jobs")

    def _on_started(
        self, shards: dict[str, list[Any]], trainings: dict[str, str], cached: int
    ) -> None:
        self.started, self._shards, self._trainings = True, shards, trainings
        self._total = sum(stop - start for _, start, stop in shards.values())
        episodes = counted(self._total, "episode")
        self._on_note(f"{counted(len(shards), 'shard')} to run ({episodes}), {cached:,} cached.")
        for address, label in trainings.items():
            self._on_note(f"{'To build' if _is_index(address) else 'To train on dev'}: {label}.")

    def _on_step(self, training: str, done: int, count: int) -> None:
        verb = "Building" if _is_index(training) else "Training"
        self._show(f"{verb} {self._trainings.get(training, '')}: {done}/{count} steps", done, count)

    def _on_trained(self, training: str, failed: bool) -> None:
        if label := self._trainings.get(training):
            verb, past = ("build", "Built") if _is_index(training) else ("train", "Trained")
            self._on_note(f"{f'Failed to {verb}' if failed else past} {label}.")

    def _on_episode(self, shard: str, done: int) -> None:
        # A requeued job counts from 1 again.
        self._done += done - self._episodes_done.get(shard, 0)
        self._episodes_done[shard] = done
        self._show(f"{self._done}/{self._total} episodes", self._done, self._total)

    def _show(self, count: str, done: int, total: int) -> None:
        # A full bar would stop its spinner and clock, with more stages to come.
        self.bar.update(self._task, description=printable(count), completed=done, total=total + 1)
        if self.bar.disable and time.monotonic() - self._last_line > _HEARTBEAT_S:
            self._on_note(f"{count} after {duration(time.monotonic() - self._began)}")

    def _on_shard(self, shard: str, failures: int) -> None:
        if shard in self._shards:
            label, start, stop = self._shards[shard]
            self._finished_shards += 1
            failed = f", {failures} failed" if failures else ""
            count = f"[{self._finished_shards}/{len(self._shards)}]"
            self._on_note(f"{count} {label}, episodes {start}-{stop - 1}{failed}")

    def _on_stage(self, stage: str) -> None:
        if stage in _STAGES:
            self.bar.update(self._task, description=_STAGES[stage])
            if self.bar.disable:
                self._on_note(f"{_STAGES[stage]}.")


def _is_index(address: str) -> bool:
    return address.startswith("indexes/")
