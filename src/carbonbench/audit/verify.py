"""Recomputes a results folder from its raw records. None of the folder's code is run."""

from pathlib import Path

from carbonbench.audit import costs, outcomes, tables
from carbonbench.audit.verification import Check, Verification
from carbonbench.core.errors import listed
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import LOG, RECORDS
from carbonbench.results.manifest import this_writer

_BEYOND_THE_RECORDS = [
    "that the predictions are the methods' own, and the examples the data set's: run the study",
    "that the clocks, counters and sensors read true, and the power model's Watts",
    "what the study declares: its protocol, hardware and analysis, and how its tasks are drawn",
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
    if corrected := tables.corrected_since(results):
        found.unchecked.append(
            f"the columns of {listed(corrected)} whose rule has been corrected since. "
            "`analyze` gives them anew"
        )
    with found.check("files, by their hashes") as check:
        _check_files(results, check)
    if manifest.protocol.analysed_log and not results.has(RECORDS):
        found.unchecked.append("episodes, utility and costs: `analyze` keeps no raw records")
    else:
        with found.check("episodes, and that all configs got the same") as check:
            outcomes.check_episodes(results, check)
        if any(task.continual for task in manifest.tasks.values()):
            with found.check("continual blocks, by their classes, examples and state") as check:
                outcomes.check_blocks(results, check)
        with found.check("utilities, from the predictions") as check:
            outcomes.check_utilities(results, check)
        with found.check("costs, from clocks, counters and sensor readings") as check:
            costs.check_costs(results, check)
        found.unchecked += _BEYOND_THE_RECORDS
        if any(task.raced for task in manifest.tasks.values()):
            found.unchecked.append(
                "where each config stopped early: its intervals hold at any count"
            )
    with found.check("tables, from the log") as check:
        tables.check_tables(results, check)
    found.unchecked.append("the figures and report.html: `carbonbench analyze` draws them afresh")
    return found


def _check_files(results: ResultsFolder, check: Check) -> None:
    folder, manifest = results.path, results.manifest
    files = (path for path in (folder / LOG, *(folder / RECORDS).rglob("*")) if path.is_file())
    present = {path.relative_to(folder).as_posix() for path in files if path.name[0] != "."}
    for name in manifest.files:
        check.compared += 1
        if name not in present:
            check.mismatches.append(f"{name} is missing")
        elif not results.is_unchanged(name):
            check.mismatches.append(f"{name} does not have the hash that the manifest gives")
    unlisted = present - manifest.files.keys()
    check.mismatches += [
        f"{name} is not in the manifest" for name in sorted(unlisted) if "__pycache__" not in name
    ]
