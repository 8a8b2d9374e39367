"""One of the two folders, read as its own statistics read it."""

from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.data_track import logged_track
from carbonbench.analysis.reading.log import log_of
from carbonbench.analysis.reading.panels import ConfigResult, Key, Panel
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import JOBS
from carbonbench.results.manifest import ConfigInfo
from carbonbench.stats.units import natural_key

# A statistical unit's episode hashes in order, and how many like it came before.
Content = tuple[tuple[str, ...], int]


class ComparedStudy(AnalysedLog):
    def __init__(self, folder: Path) -> None:
        results = ResultsFolder(folder)
        super().__init__(log_of(results), results.manifest)
        self.path, self.config = folder, results.config
        self.track = self.manifest.track.data or logged_track(self.logged)
        # The hashes of what the jobs ran: of each config's method, and of each shared file.
        self.method_code: dict[Key, str] = {}
        self.shared_code: dict[str, str | None] = {}
        for job in results.jobs() if results.has(JOBS) else ():
            self.method_code[job.method, job.config] = job.code
            self.shared_code |= job.shared_code

    @cached_property
    def contents(self) -> dict[str, dict[Content, int]]:
        """For each task, each unit's place in its panel. Empty where the log has no hashes."""
        return {panel.task: self._contents(panel) for panel in self.panels}

    def info(self, entry: ConfigResult) -> ConfigInfo:
        described = (c for c in self.manifest.configs if (c.method, c.config) == entry.key)
        return next(described, ConfigInfo(method=entry.method, config=entry.config))

    def _contents(self, panel: Panel) -> dict[Content, int]:
        frame = self.log.frame
        rows = frame[(frame["task"] == panel.task) & (frame["split"] == "test")]
        if "episode_hash" not in rows or rows["episode_hash"].isna().any():
            return {}
        rows = rows.drop_duplicates("episode")
        units = rows["round" if panel.by_episode else "episode"]
        hashes: dict[str, tuple[str, ...]] = defaultdict(tuple)
        logged = zip(rows["episode"], units, rows["episode_hash"], strict=True)
        for _, unit, content in sorted(logged, key=lambda row: natural_key(row[0])):
            hashes[unit] += (content,)
        places = {unit: place for place, unit in enumerate(panel.episodes)}
        # A small pool can give one episode twice. Those are two draws, and each pairs once.
        seen, found = Counter[tuple[str, ...]](), {}
        for unit, own in hashes.items():
            if unit in places:
                found[own, seen[own]] = places[unit]
            seen[own] += 1
        return found
