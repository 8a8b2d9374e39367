"""What a score over all rows hides: classes that are lost, and that one class may do as well."""

from collections.abc import Iterator, Sequence

import numpy as np

from carbonbench.analysis.deciding.evidence import RowEvidence, TaskAnswers
from carbonbench.analysis.deciding.result import Recall
from carbonbench.analysis.reading.panels import Key
from carbonbench.analysis.wording import joined, shortened, whole_percent
from carbonbench.core.errors import counted
from carbonbench.stats.new_rows import Estimate

LEAST_RECALL = 0.5
_LONGEST_NAME, _MOST_NAMES = 40, 20


def weak_classes(answers: TaskAnswers, key: Key, error_rate: float) -> list[Recall]:
    """Those of which it does not surely get half right, the worst first. Each row counts once."""
    if not answers.classes:
        return []
    answers = answers.of(key)
    _, firsts, rows = np.unique(answers.rows, return_index=True, return_inverse=True)
    hits = np.bincount(rows, answers.hits(key)) / np.bincount(rows)
    truth, clusters, found = answers.truth[firsts], np.array(answers.clusters)[firsts], []
    for at, name in enumerate(answers.classes):
        if not (own := truth == at).any():
            found.append(Recall(name=name, rows=0, value=None))
            continue
        value, count = float(hits[own].mean()), len(set(clusters[own]))
        level = Estimate(value, value * (1 - value) / count, 0.0, count, 1)
        if level.of_utility(2 * error_rate)[0] < LEAST_RECALL:  # only the lower end matters
            found.append(Recall(name=name, rows=int(own.sum()), value=value))
    return sorted(found, key=lambda own: (own.value or 0, -own.rows))


def on_classes(weak: Sequence[Recall], classes: int) -> Iterator[str]:
    lost = [own for own in weak if own.value is not None and own.value < LEAST_RECALL]
    if lost:
        yield f"It gets under half right in {len(lost):,} of {classes:,} classes: {_named(lost)}."
    if doubtful := [own for own in weak if own not in lost]:
        some = f"{len(doubtful):,} more" if lost else f"{len(doubtful):,} of {classes:,} classes"
        yield f"Too few rows show that it gets half right in {some}: {_named(doubtful)}."


def on_the_floor(answers: TaskAnswers, key: Key, error_rate: float) -> Iterator[str]:
    """The best constant answer, whether or not the study has it for a reference."""
    if not answers.classes:
        return
    answers = answers.of(key)
    shares = np.bincount(answers.truth, answers.weights)
    gap = RowEvidence([answers]).design.gap(
        answers.hits(key), 1.0 * (answers.truth == shares.argmax())
    )
    if gap.of_gap(error_rate)[0] <= 0:
        name = shortened(answers.classes[shares.argmax()], _LONGEST_NAME)
        yield (
            f"It is not surely right more often than always answering '{name}', which gets "
            f"{whole_percent(shares.max())} of the rows."
        )


def _named(recalls: Sequence[Recall]) -> str:
    def tested(own: Recall) -> str:
        if own.value is None:
            return "never tested"
        return f"{whole_percent(own.value)} of {counted(own.rows, 'row')}"

    names = (f"'{shortened(own.name, _LONGEST_NAME)}' ({tested(own)})" for own in recalls)
    return joined(names, limit=_MOST_NAMES)
