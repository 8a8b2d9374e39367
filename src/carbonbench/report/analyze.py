"""A results folder from any per-episode table, with no model."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, Field

from carbonbench.core.errors import UserError, listed, located, suggest
from carbonbench.core.files import replacing
from carbonbench.core.hashing import file_sha256
from carbonbench.core.settings import Positive
from carbonbench.harness.merging.manifest import ConfigInfo, Manifest, TaskInfo, TrackInfo
from carbonbench.policy.settings import Gate, GateName, PlannedGate
from carbonbench.report import stages, summary
from carbonbench.report.data_track import logged_track
from carbonbench.report.figures.files import (
    CAPTIONS,
    INDEX,
    figure_paths,
    keep_only,
    listed_figures,
)
from carbonbench.report.gates.declared import planned_on
from carbonbench.report.reading.foreign import read_log
from carbonbench.report.reading.log import Log, completed
from carbonbench.report.statistics import Findings, findings_of
from carbonbench.report.tables.files import TITLES, table_paths
from carbonbench.stats.settings import PROXY, Analysis
from carbonbench.study.extending import read_config
from carbonbench.study.track_settings import Track

# In the manifest's protocol, this marks a folder that `analyze` wrote and so may replace.
SOURCE = "analysed_log"


class _Task(BaseModel):
    weight: Positive | None = None


class _Method(BaseModel):
    role: Literal["competitor", "reference"] | None = None


class _Protocol(BaseModel):
    on_failure: Literal["zero", "exclude"] | None = None


class _Study(BaseModel):
    """The parts of a study that bear on its analysis. The rest is not read, and not checked."""

    analysis: Analysis | None = None
    track: Track | None = None
    tasks: dict[str, _Task | None] = Field(default_factory=dict)
    methods: dict[str, _Method | None] = Field(default_factory=dict)
    protocol: _Protocol | None = None
    gates: dict[GateName, Gate] | None = None


def analyze(path: Path, out: Path, config: Path | None = None, tables_only: bool = False) -> None:
    """Nothing is written until the whole log has been checked and analysed."""
    path = path / stages.LOG if (path / stages.LOG).is_file() else path
    study = _read_study(config) if config else _Study()
    beside = path.name == stages.LOG and _is_results_folder(path.parent)
    manifest = Manifest.read(path.parent) if beside else Manifest(name=path.stem)
    gates = study.gates or {name: gate.settings for name, gate in manifest.gates.items()}
    analysis = study.analysis or manifest.analysis
    before = manifest.model_copy(deep=True)
    manifest.analysis = analysis.with_proxy_for(gate.cost for gate in gates.values())
    owned = _owned_files(out)
    log = completed(read_log(path, manifest.analysis), manifest.analysis)
    _apply(study, manifest, log)
    if manifest.suite and _judged_otherwise(before, manifest):
        manifest.suite.changes.append("the config given to `analyze`")
    if config and study.gates is not None:
        manifest.gates = dict(_planned_gates(study.gates, log, manifest, config))
    findings = findings_of(log, manifest)
    _refuse_to_overwrite(out, findings, owned, [path, *([config] if config else [])])
    try:
        _write(out, log, manifest, findings, tables_only)
    except OSError as error:
        cause = f"The results cannot be written ({error.strerror})."
        raise UserError(cause, "Name another folder with --out.", out) from None


def _judged_otherwise(before: Manifest, after: Manifest) -> bool:
    judging = {"analysis", "on_failure", "tasks", "configs", "track"}
    return before.model_dump(include=judging) != after.model_dump(include=judging)


def _read_study(path: Path) -> _Study:
    file = read_config(path)
    if not file.data.keys() & _Study.model_fields.keys():
        return _Study(analysis=file.validate(Analysis, file.data))
    others = (
        "name",
        "seed",
        "hardware",
        "carbon",
        "revisions",
        "memories",
        "prices",
    )
    for key in file.data.keys() - {*_Study.model_fields, *others}:
        fix = suggest(key, [*_Study.model_fields, *others])
        fix = "Indent it under `analysis`." if key in Analysis.model_fields else fix
        raise UserError(f"Unknown key '{key}'.", fix, file.place(key))
    return file.validate(_Study, file.data)


def _apply(study: _Study, manifest: Manifest, log: Log) -> None:
    if study.protocol and study.protocol.on_failure:
        manifest.on_failure = study.protocol.on_failure
    # A run's own list is kept, since it also says which methods use each resource.
    if study.track and not (manifest.track.resources and study.track.resources):
        manifest.track = TrackInfo(**study.track.model_dump())
    manifest.track.data = manifest.track.data or logged_track(log)
    manifest.protocol = {**manifest.protocol, SOURCE: log.path.name}
    manifest.protocol.pop("on_failure", None)
    weights = {name: task.weight for name, task in study.tasks.items() if task and task.weight}
    roles = {name: method.role for name, method in study.methods.items() if method and method.role}
    for column, names in (("task", weights), ("method", roles)):
        logged = log.frame[column].unique()
        for name in names.keys() - set(logged):
            cause = f"The config sets the {column} '{name}', which is not in the log."
            raise UserError(cause, suggest(name, logged), log.path)
    for name, weight in weights.items():
        manifest.tasks.setdefault(name, TaskInfo()).weight = weight
    for name, role in roles.items():
        own = [info for info in manifest.configs if info.method == name]
        if not own:
            labels = sorted(log.frame["config"][log.frame["method"] == name].unique())
            own = [ConfigInfo(method=name, config=label) for label in labels]
            manifest.configs += own
        for info in own:
            info.role = role


def _planned_gates(
    gates: dict[str, Gate], log: Log, manifest: Manifest, config: Path
) -> Iterator[tuple[str, PlannedGate]]:
    for name, gate in gates.items():
        with located(read_config(config).place("gates", name)):
            yield name, planned_on(log, manifest, name, gate)


def _is_results_folder(folder: Path) -> bool:
    """Other tools write a manifest.json too."""
    try:
        return {"format", "analysis"} <= set(json.loads((folder / "manifest.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _owned_files(out: Path) -> set[Path]:
    """What an earlier `analyze` wrote here."""
    if not _is_results_folder(out):
        return set()
    if SOURCE not in Manifest.read(out).protocol:
        raise UserError(
            "This folder holds the results of a study that was run.",
            "Name another folder with --out, so that they stay as they are.",
            out,
        )
    # A run that was cut short has no summary yet, and may have written any table.
    tables = summary.Summary.read(out).tables if (out / summary.NAME).exists() else TITLES
    paths = [path for name in tables for path in table_paths(out, name)]
    return {*_fixed_files(out), *paths, *listed_figures(out), *summary.Summary.gate_paths(out)}


def _fixed_files(out: Path) -> list[Path]:
    return [
        out / name for name in ("manifest.json", stages.LOG, summary.NAME, "report.html", INDEX)
    ]


def _refuse_to_overwrite(
    out: Path, findings: Findings, owned: set[Path], inputs: list[Path]
) -> None:
    figures = [path for pair in figure_paths(out, findings.summary.figures) for path in pair]
    figures.append(out / CAPTIONS)
    tables = [path for name in TITLES for path in table_paths(out, name)]
    written = {*_fixed_files(out), *tables, *figures, *(out / name for name in findings.files)}
    at_risk = [path for path in written | owned if path.exists()]
    fix = "Name another folder with --out."
    for path in at_risk:
        if any(path.samefile(given) for given in inputs):
            raise UserError("The results would replace this file, which is an input.", fix, path)
    if foreign := sorted(str(path.relative_to(out)) for path in at_risk if path not in owned):
        cause = f"The results would replace {listed(foreign)}, which `analyze` did not write."
        raise UserError(cause, fix, out)


def _write(out: Path, log: Log, manifest: Manifest, findings: Findings, tables_only: bool) -> None:
    manifest.files = {}
    manifest.write(out)
    for path in (*summary.Summary.gate_paths(out), out / summary.NAME, out / "report.html"):
        path.unlink(missing_ok=True)
    with replacing(out / stages.LOG) as partial:
        _as_stored(log, manifest.analysis).to_parquet(partial, index=False)
    manifest.files = {stages.LOG: file_sha256(out / stages.LOG)}
    manifest.write(out)
    findings.write(out)
    if not tables_only:
        stages.figures(out)
        stages.page(out)
    elif (out / INDEX).exists():
        keep_only(out, []).unlink()


def _as_stored(log: Log, analysis: Analysis) -> pd.DataFrame:
    """With whole-number ids as numbers again, and without what the analysis derives."""
    frame = log.frame.drop(columns=[*analysis.weighted_costs, *([PROXY] if log.proxy else [])])
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str"))
    for column in frame.columns.intersection(["episode", "repeat", "shard"]):
        if frame[column].str.fullmatch("0|[1-9][0-9]{0,17}").all():
            frame[column] = frame[column].astype("int64[pyarrow]").astype("int64")
    return frame
