"""What a score over all rows hides: classes that are lost, and that one class may do as well."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from carbonbench.analysis.deciding.evidence import RowEvidence, TaskAnswers
from carbonbench.analysis.deciding.result import Recall
from carbonbench.analysis.reading.panels import Key
from carbonbench.analysis.wording import joined, shortened, whole_percent
from carbonbench.core.errors import counted
from carbonbench.families.open_set import is_out_of_scope
from carbonbench.stats.new_rows import Estimate

LEAST_RECALL = 0.5
_LONGEST_NAME, _MOST_NAMES, _WEAKEST = 40, 20, 3


def weak_classes(answers: TaskAnswers, key: Key, error_rate: float) -> list[Recall]:
    """Those of which it does not surely get half right, the worst first."""

    def least(value: float, clusters: int) -> float:
        level = Estimate(value, value * (1 - value) / clusters, 0.0, clusters, 1)
        return level.of_utility(2 * error_rate)[0]  # only the lower end matters

    return [
        own
        for own, clusters in _recalls(answers, key)
        if own.value is None or least(own.value, clusters) < LEAST_RECALL
    ]


def weakest_classes(answers: TaskAnswers, key: Key) -> list[Recall]:
    """The worst few of those that were tested and had a mistake."""
    tested = (own for own, _ in _recalls(answers, key) if own.value is not None and own.value < 1)
    return list(islice(tested, _WEAKEST))


def _recalls(answers: TaskAnswers, key: Key) -> list[tuple[Recall, int]]:
    """Each class's, with its count of groups, the worst first. Each row counts once."""
    answers, found = answers.of(key), []
    for name, (queries, hits) in answers.by_class(key).items():
        _, rows = np.unique([answers.rows[at] for at in queries], return_inverse=True)
        by_row = np.bincount(rows, hits) / np.bincount(rows)
        own = Recall(name=name, rows=len(by_row), value=by_row.mean() if len(by_row) else None)
        found.append((own, len({answers.clusters[at] for at in queries})))
    return sorted(found, key=lambda pair: (pair[0].value or 0, -pair[0].rows))


def recall_gap(answers: TaskAnswers, a: Key, b: Key) -> Estimate:
    """Of the mean recall, in which a rare class counts as much as a common one.

    A set that names every class would have the best recall, so sets are compared by macro-F1.
    """
    answers = answers.of(a, b)
    design, truth = RowEvidence([answers]).design, answers.truth[:, 0]
    if answers.has_sets:
        return design.gap(answers.macro_f1(a), answers.macro_f1(b))
    shares = np.bincount(truth, answers.weights)
    weights = 1 / (shares[truth] * np.count_nonzero(shares))
    return design.gap(answers.hits(a)[:, 0] * weights, answers.hits(b)[:, 0] * weights)


def on_classes(weak: Sequence[Recall], classes: int) -> Iterator[str]:
    lost = [own for own in weak if own.value is not None and own.value < LEAST_RECALL]
    if lost:
        some = f"{len(lost):,} of {classes:,} classes"
        yield f"It gets under half right in {some}: {with_recalls(lost)}."
    if doubtful := [own for own in weak if own not in lost]:
        some = f"{len(doubtful):,} more" if lost else f"{len(doubtful):,} of {classes:,} classes"
        yield f"Too few rows show that it gets half right in {some}: {with_recalls(doubtful)}."


def on_strays(tasks: Sequence[TaskAnswers]) -> Iterator[str]:
    """It belongs right after the estimate, which a model that drops those rows does not share."""
    plain = (own for own in tasks if not (own.has_sets or own.info.out_of_scope))
    if names := {
        f"'{name}'": None for own in plain for name in own.classes if is_out_of_scope(name)
    }:
        yield (
            f"That counts the rows labelled {joined(names, 'or')} as a class. An export may leave "
            "them out, and then its own figure holds, for the rows in scope."
        )


def on_the_floor(answers: TaskAnswers, key: Key, error_rate: float) -> Iterator[str]:
    """The best constant answer, whether or not the study has it for a reference."""
    if answers.has_sets or not answers.classes:
        return
    answers = answers.of(key)
    truth, hits = answers.truth[:, 0], answers.hits(key)[:, 0]
    shares = np.bincount(truth, answers.weights)
    gap = RowEvidence([answers]).design.gap(hits, 1.0 * (truth == shares.argmax()))
    if gap.of_gap(error_rate)[0] <= 0:
        name = shortened(answers.classes[shares.argmax()], _LONGEST_NAME)
        yield (
            f"It is not surely right more often than always answering '{name}', which gets "
            f"{whole_percent(shares.max())} of the rows."
        )


def with_recalls(recalls: Sequence[Recall]) -> str:
    def tested(own: Recall) -> str:
        if own.value is None:
            return "never tested"
        return f"{whole_percent(own.value)} of {counted(own.rows, 'row')}"

    names = (f"'{shortened(own.name, _LONGEST_NAME)}' ({tested(own)})" for own in recalls)
    return joined(names, limit=_MOST_NAMES)
