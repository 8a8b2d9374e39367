"""Checks every table against the log that it was made from."""

import json
import re
import tempfile
from pathlib import Path

from carbonbench.analysis import summary
from carbonbench.analysis.reading.log import log_of
from carbonbench.analysis.statistics import findings_of
from carbonbench.analysis.tables.files import read_csv
from carbonbench.analysis.tables.registry import TABLES
from carbonbench.audit.verification import Check
from carbonbench.report.stages import write_findings
from carbonbench.results.folder import ResultsFolder


def corrected_since(results: ResultsFolder) -> dict[str, str]:
    """Its tables that were made by a rule since corrected, each with its pattern of columns."""
    return {
        name: table.corrected[1]
        for name, table in TABLES.items()
        if table.corrected and results.manifest.tables_version < table.corrected[0]
        if table.csv_path(results.path).exists()
    }


def check_tables(results: ResultsFolder, check: Check) -> None:
    folder, corrected = results.path, corrected_since(results)
    findings = findings_of(log_of(results), results.manifest, folder)
    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch)
        write_findings(findings, fresh)
        for name, table in TABLES.items():
            stated, made = table.paths(folder), table.paths(fresh)
            if check.from_other_code and not table.always and not stated[0].exists():
                continue
            if not all(path.exists() for path in (*stated, *made)):
                check.mismatches += [
                    f"tables/{a.name} {'is missing' if b.exists() else 'is not from the log'}"
                    for a, b in zip(stated, made, strict=True)
                    if a.exists() != b.exists()
                ]
                continue
            rows = read_csv(stated[0]), read_csv(made[0])
            _compare_rows(f"tables/{name}.csv", *rows, check, corrected.get(name, ""))
            if not check.from_other_code and stated[1].read_bytes() != made[1].read_bytes():
                check.mismatches.append(f"tables/{name}.tex does not follow from the log")
        for name in (*findings.files, *([] if check.from_other_code else [summary.NAME])):
            if not (folder / name).is_file():
                check.mismatches.append(f"{name} is missing")
            elif name.endswith(".csv"):
                _compare_rows(name, read_csv(folder / name), read_csv(fresh / name), check)
            else:
                _compare_json(name, folder / name, fresh / name, check)


def _compare_json(name: str, stated: Path, made: Path, check: Check) -> None:
    check.compare(name, *({"its content": json.loads(p.read_bytes())} for p in (stated, made)))


def _compare_rows(
    name: str, stated: list[list[str]], made: list[list[str]], check: Check, skipped: str = ""
) -> None:
    if len(stated) != len(made) or not (stated[0] == made[0] or check.from_other_code):
        check.mismatches.append(f"{name} has other columns or rows than the log gives")
        return
    for line, rows in enumerate(zip(stated[1:], made[1:], strict=True), 2):
        named = zip((stated[0], made[0]), rows, strict=True)
        cells = (dict(zip(header, map(_value, row), strict=False)) for header, row in named)
        kept = ({c: v for c, v in row.items() if not re.fullmatch(skipped, c)} for row in cells)
        check.compare(f"{name}:{line}", *kept)


def _value(cell: str) -> float | str:
    try:
        return cell if cell.lower() == "nan" else float(cell)
    except ValueError:
        return cell
