"""From two folders to their comparison."""

from collections.abc import Iterator
from pathlib import Path

from carbonbench.audit.compare import differences
from carbonbench.audit.compare.findings import ComparedFolder, Comparison
from carbonbench.audit.compare.matching import matched_tasks
from carbonbench.audit.compare.paired import TaskComparison, across_tracks
from carbonbench.audit.compare.side import ComparedStudy


def compare(first: Path, second: Path) -> Comparison:
    a, b = ComparedStudy(first), ComparedStudy(second)
    confidence = max(side.manifest.analysis.confidence for side in (a, b))
    tasks = [TaskComparison(a, b, pair, 1 - confidence).compared() for pair in matched_tasks(a, b)]
    return Comparison(
        a=_folder(a, {task.a for task in tasks}),
        b=_folder(b, {task.b for task in tasks}),
        confidence=confidence,
        differences=differences.stated(differences.of_studies(a, b), a, b),
        tasks=tasks,
        cautions=list(_cautions(a, b, bool(tasks))),
    )


def _folder(side: ComparedStudy, matched: set[str]) -> ComparedFolder:
    return ComparedFolder(
        path=str(side.path),
        name=side.manifest.name,
        track=side.track,
        unmatched_tasks=[panel.task for panel in side.panels if panel.task not in matched],
    )


def _cautions(a: ComparedStudy, b: ComparedStudy, has_tasks: bool) -> Iterator[str]:
    if across_tracks(a, b):
        yield (
            "Only one study may use outside resources (the open track), so the two are never "
            "ranked together. Differences are shown, but no verdict."
        )
    if not has_tasks:
        yield "The studies share no task, by its episodes, its name, or its data and shape."
    shared = [warning for warning in a.manifest.warnings if warning in b.manifest.warnings]
    yield from (f"Both warn: {warning}" for warning in shared)
    for letter, side in (("A", a), ("B", b)):
        if not side.config:
            yield (
                f"{letter} has no records/config.yaml, as after `analyze`, so only what its "
                "manifest states is compared."
            )
        yield from (f"{letter} warns: {w}" for w in side.manifest.warnings if w not in shared)
        if failures := sum(sum(panel.failures.values()) for panel in side.panels):
            rule = "excluded" if side.manifest.on_failure == "exclude" else "scored 0"
            yield f"{letter} has failures on test, which are {rule}: {failures:,}."
