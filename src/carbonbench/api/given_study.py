"""The config that is given to `analyze`, laid over a log's manifest.

A whole study stands for itself, so what it leaves out is at its default, as in a run. Any other
config changes only what it names.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from carbonbench.analysis.gates.declared import planned_on
from carbonbench.analysis.reading.log import Log
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, located, suggest
from carbonbench.core.settings import Positive
from carbonbench.families.registry import FAMILIES
from carbonbench.metering.settings import Carbon, Hardware, Prices
from carbonbench.policy.settings import Gate, GateName
from carbonbench.results.manifest import ConfigInfo, Manifest, TaskInfo, TrackInfo
from carbonbench.results.track_settings import Track
from carbonbench.stats.settings import Analysis
from carbonbench.study.grid import expand_task, task_place
from carbonbench.study.reading import read_config
from carbonbench.study.settings import Study


class _Task(BaseModel):
    weight: Positive | None = None
    utility: str | None = None


class _Method(BaseModel):
    role: Literal["competitor", "reference"] | None = None


class _Protocol(BaseModel):
    on_failure: Literal["zero", "exclude"] | None = None


class _Settings(BaseModel):
    """The parts of a study that need no model to run. The rest is not read, and not checked."""

    analysis: Analysis | None = None
    track: Track | None = None
    tasks: dict[str, _Task | None] = Field(default_factory=dict)
    methods: dict[str, _Method | None] = Field(default_factory=dict)
    protocol: _Protocol | None = None
    gates: dict[GateName, Gate] | None = None
    hardware: Hardware | None = None
    carbon: Carbon | None = None
    prices: Prices | None = None


class GivenStudy:
    def __init__(self, path: Path) -> None:
        self._file = file = read_config(path)
        self._is_whole, self._given = _is_whole_study(file.data), _settings_in(file)

    def gates(self, manifest: Manifest) -> dict[str, Gate]:
        if self._given.gates is not None or self._is_whole:
            return self._given.gates or {}
        return {name: gate.settings for name, gate in manifest.gates.items()}

    def analysis(self, manifest: Manifest) -> Analysis:
        analysis = self._given.analysis or (Analysis() if self._is_whole else manifest.analysis)
        return analysis.with_proxy_for(gate.cost for gate in self.gates(manifest).values())

    def apply(self, manifest: Manifest, log: Log) -> None:
        """All but the `analysis`, which reading the log needs first."""
        given, whole = self._given, self._is_whole
        for place in self._beyond_the_log(manifest):
            raise UserError(
                "The log was made under another value of this, and `analyze` cannot change a log.",
                "`carbonbench run` applies it, and reruns no model for it. Or put it back.",
                place,
            )
        if (rule := given.protocol and given.protocol.on_failure) or whole:
            manifest.on_failure = rule or "zero"
        # A run's own list is kept, since it also says which methods use each resource.
        if given.track and not (manifest.track.resources and given.track.resources):
            manifest.track = TrackInfo(**given.track.model_dump())
        weights = {name: 1.0 for name in given.tasks if whole and name in manifest.tasks}
        weights |= {name: task.weight for name, task in given.tasks.items() if task and task.weight}
        for name, weight in _logged(weights, "task", log).items():
            manifest.tasks.setdefault(name, TaskInfo()).weight = weight
        ran = {info.method for info in manifest.configs}
        roles = {name: "competitor" for name in given.methods if whole and name in ran}
        roles |= {name: entry.role for name, entry in given.methods.items() if entry and entry.role}
        for name, role in _logged(roles, "method", log).items():
            for info in _configs_of(name, manifest, log):
                info.role = role
        # Even an unchanged gate follows its tasks' weights and its actions' roles.
        planned = {}
        for name, gate in self.gates(manifest).items():
            with located(self._file.place("gates", name)):
                planned[name] = planned_on(log, manifest, name, gate)
        manifest.gates = planned

    def _beyond_the_log(self, manifest: Manifest) -> Iterator[str]:
        """The places of changed settings that a run's merge has worked into its log."""
        given, whole, place = self._given, self._is_whole, self._file.place
        if not manifest.totals:  # another tool's log
            return
        for name, task in given.tasks.items():
            if (info := manifest.tasks.get(name)) and info.family:
                default = FAMILIES[info.family].default_utility if whole else info.utility
                if ((task and task.utility) or default) != info.utility:
                    yield f"{task_place(self._file, name)}.utility"
        if given.carbon or whole:
            now, then = (given.carbon or Carbon()).factor, manifest.carbon
            if (now.intensity_g_per_kwh, now.pue) != (then.intensity_g_per_kwh, then.pue):
                yield place("carbon")
        if (given.prices or whole) and _rates(given.prices) != _rates(manifest.prices):
            yield place("prices")
        hardware = given.hardware or Hardware()
        for key, watts in {**manifest.watts, "idle_watts": manifest.idle_watts}.items():
            if (whole or key in hardware.model_fields_set) and getattr(hardware, key) != watts:
                yield place("hardware", key)


def _is_whole_study(data: dict[str, Any]) -> bool:
    tasks = data["tasks"].values() if isinstance(data.get("tasks"), dict) else ()
    drawn = (isinstance(t, dict) and t.keys() & {"dataset", "simulator", "grid"} for t in tasks)
    return bool(data.get("methods")) and any(drawn)


def _settings_in(file: ConfigFile) -> _Settings:
    if not file.data.keys() & _Settings.model_fields.keys():
        return _Settings(analysis=file.validate(Analysis, file.data))
    for key in file.data.keys() - Study.model_fields.keys():
        fix = suggest(key, Study.model_fields)
        fix = "Indent it under `analysis`." if key in Analysis.model_fields else fix
        raise UserError(f"Unknown key '{key}'.", fix, file.place(key))
    given = file.validate(_Settings, file.data)
    for name in list(given.tasks):
        if (written := file.data["tasks"][name]) and written.get("grid"):
            del given.tasks[name]
            for member, task in expand_task(name, written, file).items():
                given.tasks[member] = _Task(**task.model_dump(exclude_unset=True))
    return given


def _logged(settings: dict[str, Any], column: str, log: Log) -> dict[str, Any]:
    """`settings`, whose keys must be among the log's tasks or methods."""
    logged = log.frame[column].unique()
    for name in settings.keys() - set(logged):
        cause = f"The config sets the {column} '{name}', which is not in the log."
        raise UserError(cause, suggest(name, logged), log.path)
    return settings


def _configs_of(method: str, manifest: Manifest, log: Log) -> list[ConfigInfo]:
    """Another tool's log has none in its manifest, so they are added."""
    if not (own := [info for info in manifest.configs if info.method == method]):
        labels = sorted(log.frame["config"][log.frame["method"] == method].unique())
        own = [ConfigInfo(method=method, config=label) for label in labels]
        manifest.configs += own
    return own


def _rates(prices: Prices | None) -> dict[str, Any] | None:
    return prices.model_dump(exclude={"limit_usd"}) if prices else None
