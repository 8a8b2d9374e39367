"""A results folder from any per-episode table, with no model."""

from pathlib import Path
from typing import Any

import pandas as pd

from carbonbench.analysis import summary
from carbonbench.analysis.data_track import logged_track
from carbonbench.analysis.reading.foreign import read_log
from carbonbench.analysis.reading.log import Log, completed
from carbonbench.analysis.statistics import Findings, findings_of
from carbonbench.analysis.tables.registry import TABLES
from carbonbench.api.given_study import GivenStudy
from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import replacing
from carbonbench.core.hashing import file_sha256
from carbonbench.report import stages
from carbonbench.report.figures.files import (
    CAPTIONS,
    INDEX,
    figure_paths,
    keep_only,
    listed_figures,
)
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import LOG, MANIFEST
from carbonbench.results.manifest import TABLES_VERSION, Manifest
from carbonbench.stats.settings import PROXY, Analysis


def analyze(path: Path, out: Path, config: Path | None = None, tables_only: bool = False) -> None:
    """Nothing is written until the whole log has been checked and analysed."""
    path = path / LOG if (path / LOG).is_file() else path
    study = GivenStudy(config) if config else None
    beside = path.name == LOG and ResultsFolder.is_one(path.parent)
    manifest = ResultsFolder(path.parent).manifest if beside else Manifest(name=path.stem)
    manifest.set_analysis(manifest.analysis)
    before, owned = _judged_by(manifest), _owned_files(out)
    if study:
        manifest.set_analysis(study.analysis(manifest))
    log = completed(read_log(path, manifest.analysis), manifest.analysis)
    if study:
        study.apply(manifest, log)
    manifest.track.data = manifest.track.data or logged_track(log)
    manifest.mark_analysed(log.path.name)
    if manifest.suite and _judged_by(manifest) != before:
        manifest.suite.changes.append("the config given to `analyze`")
    manifest.tables_version = TABLES_VERSION
    findings = findings_of(log, manifest)
    _refuse_to_overwrite(out, findings, owned, [path, *([config] if config else [])])
    try:
        _write(out, log, manifest, findings, tables_only)
    except OSError as error:
        cause = f"The results cannot be written ({error.strerror})."
        raise UserError(cause, "Name another folder with --out.", out) from None


def _judged_by(manifest: Manifest) -> dict[str, Any]:
    judging = manifest.model_dump(include={"analysis", "on_failure", "tasks", "configs", "track"})
    return judging | {"gates": {name: gate.settings for name, gate in manifest.gates.items()}}


def _owned_files(out: Path) -> set[Path]:
    """What an earlier `analyze` wrote here."""
    if not ResultsFolder.is_one(out):
        return set()
    if not ResultsFolder(out).manifest.protocol.analysed_log:
        raise UserError(
            "This folder holds the results of a study that was run.",
            "Name another folder with --out, so that they stay as they are.",
            out,
        )
    # A run that was cut short has no summary yet, and may have written any table.
    tables = summary.Summary.read(out).tables if (out / summary.NAME).exists() else TABLES
    paths = [path for name in TABLES.keys() & tables for path in TABLES[name].paths(out)]
    return {*_fixed_files(out), *paths, *listed_figures(out), *summary.Summary.gate_paths(out)}


def _fixed_files(out: Path) -> list[Path]:
    return [out / name for name in (MANIFEST, LOG, summary.NAME, "report.html", INDEX)]


def _refuse_to_overwrite(
    out: Path, findings: Findings, owned: set[Path], inputs: list[Path]
) -> None:
    figures = [path for pair in figure_paths(out, findings.summary.figures) for path in pair]
    figures.append(out / CAPTIONS)
    tables = [path for table in TABLES.values() for path in table.paths(out)]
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
    with replacing(out / LOG) as partial:
        _as_stored(log, manifest.analysis).to_parquet(partial, index=False)
    manifest.files = {LOG: file_sha256(out / LOG)}
    manifest.write(out)
    stages.write_findings(findings, out)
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
