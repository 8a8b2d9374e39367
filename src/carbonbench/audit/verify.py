"""Recomputes a results folder from its raw records. None of the folder's code is run."""

from pathlib import Path

from carbonbench.api.analyze import SOURCE
from carbonbench.audit import costs, outcomes, tables
from carbonbench.audit.verification import Check, Verification
from carbonbench.core.errors import listed
from carbonbench.core.hashing import file_sha256
from carbonbench.report.stages import LOG
from carbonbench.results import records
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.manifest import Manifest, this_writer

_BEYOND_THE_RECORDS = [
    "that the predictions are the methods' own, and the examples the data set's: run the study",
    "that the clocks, counters and sensors read true, and the power model's Watts",
    "what the study declares: its protocol, hardware, analysis, strata and shapes",
]


def verify(folder: Path) -> Verification:
    results = ResultsFolder(folder)
    manifest = results.manifest
    found = Verification(from_other_code=manifest.written_by != this_writer())
    if found.from_other_code:
        found.unchecked.append(
            "the LaTeX, summary.json, sentences, and tables or columns that only one side has: "
            f"{manifest.written_by} wrote the folder, and this is {this_writer()}"
        )
    if corrected := tables.corrected_since(folder, manifest):
        found.unchecked.append(
            f"the columns of {listed(corrected)} whose rule has been corrected since. "
            "`analyze` gives them anew"
        )
    with found.check("files, by their hashes") as check:
        _check_files(folder, manifest, check)
    if SOURCE in manifest.protocol and not (folder / records.JOBS.parent).exists():
        found.unchecked.append("episodes, utility and costs: `analyze` keeps no raw records")
    else:
        with found.check("episodes, by their content and pairing") as check:
            outcomes.check_episodes(results, check)
        if any(task.continual for task in manifest.tasks.values()):
            with found.check("blocks, by their classes, supports and state") as check:
                outcomes.check_blocks(results, check)
        with found.check("utilities, from the predictions") as check:
            outcomes.check_utilities(results, check)
        with found.check("costs, from clocks, counters and sensor readings") as check:
            costs.check_costs(results, check)
        found.unchecked += _BEYOND_THE_RECORDS
    with found.check("tables, from the log") as check:
        tables.check_tables(folder, manifest, check)
    found.unchecked.append("the figures and report.html: `carbonbench analyze` draws them afresh")
    return found


def _check_files(folder: Path, manifest: Manifest, check: Check) -> None:
    present = {path.relative_to(folder).as_posix(): path for path in folder.glob("records/**/*")}
    present = {name: p for name, p in present.items() if p.is_file() and p.name[0] != "."}
    present |= {LOG: folder / LOG} if (folder / LOG).is_file() else {}
    for name, sha256 in manifest.files.items():
        check.compared += 1
        if name not in present:
            check.mismatches.append(f"{name} is missing")
        elif file_sha256(present[name]) != sha256:
            check.mismatches.append(f"{name} does not have the hash that the manifest gives")
    unlisted = present.keys() - manifest.files.keys()
    check.mismatches += [
        f"{name} is not in the manifest" for name in sorted(unlisted) if "__pycache__" not in name
    ]
