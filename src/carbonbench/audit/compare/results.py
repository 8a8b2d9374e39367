"""One of the two folders, read as its own statistics read it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from carbonbench.analysis.axes import Plan, plan_of
from carbonbench.analysis.data_track import check_track, logged_track
from carbonbench.analysis.gates.as_method import ranked_log
from carbonbench.analysis.gates.findings import gate_findings
from carbonbench.analysis.reading.checks import check
from carbonbench.analysis.reading.log import Log, completed, read_parquet
from carbonbench.analysis.reading.panels import Entry, Key, Panel, panels_of
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError
from carbonbench.report.stages import LOG
from carbonbench.results import records
from carbonbench.results.manifest import ConfigInfo, Manifest, TaskInfo
from carbonbench.stats.units import natural_key

# A statistical unit's episode hashes in order, and how many like it came before.
Content = tuple[tuple[str, ...], int]


@dataclass(frozen=True, eq=False)
class Results:
    folder: Path
    manifest: Manifest
    log: Log  # with the gates as methods
    panels: dict[str, Panel]
    plan: Plan

    @classmethod
    def read(cls, folder: Path) -> "Results":
        manifest = Manifest.read(folder)
        log = completed(read_parquet(folder / LOG), manifest.analysis)
        check_track(log, manifest.track)
        manifest.track.data = manifest.track.data or logged_track(log)
        check(log, manifest.analysis)
        log = ranked_log(log, gate_findings(log, manifest).replays, manifest)
        panels = panels_of(log, manifest, manifest.on_failure)
        by_task = {panel.task: panel for panel in panels}
        return cls(folder, manifest, log, by_task, plan_of(log, panels, manifest))

    @cached_property
    def study(self) -> dict[str, Any]:
        """Its resolved config. A folder from `analyze` has none."""
        path = self.folder / "records" / "config.yaml"
        return ConfigFile.read(path).data if path.is_file() else {}

    @cached_property
    def code(self) -> tuple[dict[Key, str], dict[str, str]]:
        """The hashes of what the jobs ran: of each config's method, and of each shared file."""
        methods, shared, path = {}, {}, self.folder / records.JOBS
        try:
            for job in map(json.loads, path.read_bytes().splitlines() if path.is_file() else ()):
                methods[job["method"], job["config"]] = job["code"]
                shared.update(job["shared_code"])
        except (OSError, ValueError, KeyError, TypeError):
            fix = "Copy the folder again. `carbonbench verify` says what is damaged."
            raise UserError("The file cannot be read.", fix, path) from None
        return methods, shared

    @cached_property
    def contents(self) -> dict[str, dict[Content, int]]:
        """For each task, each unit's place in its panel. Empty where the log has no hashes."""
        return {task: self._contents(panel) for task, panel in self.panels.items()}

    def task(self, name: str) -> TaskInfo:
        return self.manifest.tasks.get(name, TaskInfo())

    def info(self, entry: Entry) -> ConfigInfo:
        described = (c for c in self.manifest.configs if (c.method, c.config) == entry.key)
        return next(described, ConfigInfo(method=entry.method, config=entry.config))

    def _contents(self, panel: Panel) -> dict[Content, int]:
        frame = self.log.frame
        rows = frame[(frame["task"] == panel.task) & (frame["split"] == "test")]
        if "episode_hash" not in rows or rows["episode_hash"].isna().any():
            return {}
        rows = rows.drop_duplicates("episode")
        units = rows["round" if panel.by_episode else "episode"]
        hashes: dict[str, list[str]] = {}
        logged = zip(rows["episode"], units, rows["episode_hash"], strict=True)
        for _, unit, content in sorted(logged, key=lambda row: natural_key(row[0])):
            hashes.setdefault(unit, []).append(content)
        places = {unit: place for place, unit in enumerate(panel.episodes)}
        # A small pool can give one episode twice. Those are two draws, and each pairs once.
        seen: dict[tuple[str, ...], int] = {}
        found = {}
        for unit, own in hashes.items():
            seen[tuple(own)] = before = seen.get(tuple(own), -1) + 1
            if unit in places:
                found[tuple(own), before] = places[unit]
        return found
