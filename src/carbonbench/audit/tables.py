"""Checks every table against the log that it was made from."""

import json
import tempfile
from pathlib import Path

from carbonbench.audit.verification import Check, agree
from carbonbench.harness.merging.manifest import Manifest
from carbonbench.report import summary
from carbonbench.report.reading.log import completed, read_parquet
from carbonbench.report.stages import LOG
from carbonbench.report.statistics import findings_of
from carbonbench.report.tables.files import TITLES, read_table, table_paths


def check_tables(folder: Path, manifest: Manifest, check: Check) -> None:
    log = completed(read_parquet(folder / LOG), manifest.analysis)
    findings = findings_of(log, manifest, folder)
    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch)
        findings.write(fresh)
        for name in TITLES:
            stated, made = table_paths(folder, name), table_paths(fresh, name)
            if not all(path.exists() for path in (*stated, *made)):
                check.mismatches += [
                    f"tables/{a.name} {'is missing' if b.exists() else 'is not from the log'}"
                    for a, b in zip(stated, made, strict=True)
                    if a.exists() != b.exists()
                ]
                continue
            _compare_rows(name, read_table(folder, name), read_table(fresh, name), check)
            if stated[1].read_text("utf-8") != made[1].read_text("utf-8"):
                check.mismatches.append(f"tables/{name}.tex does not follow from the log")
        for name, text in findings.files.items():
            if not _same_file(folder / name, text):
                check.mismatches.append(f"{name} does not follow from the log")
        if not agree(*(json.loads((f / summary.NAME).read_bytes()) for f in (folder, fresh))):
            check.mismatches.append(f"{summary.NAME} does not follow from the log")


def _same_file(path: Path, made: str) -> bool:
    read = json.loads if path.suffix == ".json" else str
    return path.is_file() and agree(read(path.read_bytes().decode()), read(made))


def _compare_rows(name: str, stated: list[list[str]], made: list[list[str]], check: Check) -> None:
    if stated[:1] != made[:1] or len(stated) != len(made):
        check.mismatches.append(f"tables/{name}.csv has other columns or rows than the log gives")
        return
    for line, rows in enumerate(zip(stated[1:], made[1:], strict=True), 2):
        cells = (dict(zip(made[0], map(_value, row), strict=False)) for row in rows)
        check.compare(f"tables/{name}.csv:{line}", *cells)


def _value(cell: str) -> float | str:
    try:
        return cell if cell.lower() == "nan" else float(cell)
    except ValueError:
        return cell
