"""From two folders to their comparison."""

from collections.abc import Iterator
from pathlib import Path

from carbonbench.audit.compare import differences
from carbonbench.audit.compare.findings import Comparison, Folder
from carbonbench.audit.compare.matching import matched_tasks
from carbonbench.audit.compare.paired import Tasks, across_tracks
from carbonbench.audit.compare.results import Results


def compare(first: Path, second: Path) -> Comparison:
    a, b = Results.read(first), Results.read(second)
    confidence = max(side.manifest.analysis.confidence for side in (a, b))
    tasks = [Tasks(a, b, pair, 1 - confidence).compared() for pair in matched_tasks(a, b)]
    return Comparison(
        a=_folder(a, {task.a for task in tasks}),
        b=_folder(b, {task.b for task in tasks}),
        confidence=confidence,
        differences=differences.stated(differences.of_studies(a, b), a, b),
        tasks=tasks,
        cautions=list(_cautions(a, b, bool(tasks))),
    )


def _folder(side: Results, matched: set[str]) -> Folder:
    return Folder(
        path=str(side.folder),
        name=side.manifest.name,
        track=side.manifest.track.data,
        unmatched_tasks=[task for task in side.panels if task not in matched],
    )


def _cautions(a: Results, b: Results, has_tasks: bool) -> Iterator[str]:
    if across_tracks(a, b):
        yield (
            "Only one study is on the open track, and the tracks are never ranked together. "
            "Differences are shown, but no verdict."
        )
    if not has_tasks:
        yield "The studies share no task, by its episodes, its name, or its data and shape."
    shared = [warning for warning in a.manifest.warnings if warning in b.manifest.warnings]
    yield from (f"Both warn: {warning}" for warning in shared)
    for letter, side in (("A", a), ("B", b)):
        if not side.study:
            yield (
                f"{letter} has no records/config.yaml, as after `analyze`, so only what its "
                "manifest states is compared."
            )
        yield from (f"{letter} warns: {w}" for w in side.manifest.warnings if w not in shared)
        if failures := sum(sum(panel.failures.values()) for panel in side.panels.values()):
            rule = "excluded" if side.manifest.on_failure == "exclude" else "scored 0"
            yield f"{letter} has failures on test, which are {rule}: {failures:,}."
