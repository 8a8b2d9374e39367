"""One class a query."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from carbonbench.core.data_table import DataTable, as_list, column_name, text_of
from carbonbench.core.errors import counted
from carbonbench.core.types import Predictions, Support
from carbonbench.families.base import (
    Guess,
    HasLabel,
    SameScores,
    Shares,
    Tally,
    class_names,
    in_rounds,
    one_hot,
    softmax,
)
from carbonbench.families.choice import ChoiceFamily
from carbonbench.families.reading import (
    CLASS_COLUMNS,
    CLASS_WORDS,
    FEW_VALUES,
    LabelReader,
    LabelsRead,
)

_SEPARATORS = ("#", ",", ";", "|", " / ")


def accuracy(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    return sum(a == b for a, b in zip(truth, predictions.labels, strict=True)) / len(truth)


def macro_f1(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    right = Counter(a for a, b in zip(truth, predictions.labels, strict=True) if a == b)
    named = Counter(label for label in [*truth, *predictions.labels] if label is not None)
    return sum(2 * right[label] / named[label] for label in sorted(named)) / len(named)


def _class_tally(true: int, label: int | None) -> Tally:
    return Counter([true] * (true == label)), Counter(c for c in (true, label) if c is not None)


def brier(truth: Sequence[int], predictions: Predictions, _: object = None) -> float:
    """1 - Brier/2 on the softmax of the scores. A label without scores is a certain one."""
    if predictions.scores is None:
        return accuracy(truth, predictions)
    loss = sum(
        sum((share - (c == label)) ** 2 for c, share in enumerate(softmax(scores)))
        for label, scores in zip(truth, predictions.scores, strict=True)
    )
    return max(0.0, 1 - loss / len(truth) / 2)


class ClassReader(LabelReader):
    usual_names = CLASS_COLUMNS

    def suits_marks(self) -> bool:
        return all(sum(float(row[c]) for c in self.columns) == 1 for row in self.table.rows)

    def read(self, inputs: list[int], classes: Collection[str]) -> LabelsRead:
        table = self.table
        if len(self.columns) > 1:
            marked = (max(self.columns, key=lambda c: float(row[c])) for row in table.rows)
            return LabelsRead([table.header[column] for column in marked])
        names = _one_class_each(table, self.column, bool(classes))
        return LabelsRead(names, doubts=self._doubts(len(set(names))))

    def _doubts(self, count: int) -> list[str]:
        name = self.table.header[self.column]
        if count <= FEW_VALUES or CLASS_WORDS.search(column_name(name)):
            return []
        warning = (
            f"{self.table.path}: the {count:,} numbers in '{name}' are taken for classes. If they "
            "are amounts, set `family` to regression. If they are classes, set it to "
            "classification."
        )
        return [warning] if self.table.is_numeric(self.column) else []


class Classification(ChoiceFamily):
    labels_are_classes = True
    reader = ClassReader
    utilities: ClassVar = {
        "accuracy": accuracy,
        "macro_f1": macro_f1,
        "brier": brier,
    }
    tallies: ClassVar = {"macro_f1": _class_tally}
    head = "class_means"

    def truth(self, example: HasLabel, indices: Mapping[str, int]) -> int:
        return indices[example.label]

    def guess(self, support: Support) -> Guess:
        """The commonest class, with the classes' shares as its probabilities."""
        counts = Counter(support.labels)
        shares = [counts[c] / len(support.labels) for c in range(len(support.classes))]
        scores = [math.log(share) if share else -math.inf for share in shares]
        return SameScores(scores)

    def targets(self, support: Support) -> Shares:
        return [[one_hot(label, len(support.classes))] for label in support.labels]

    def groups(self, support: Support) -> list[int]:
        return list(support.labels)

    def demonstrations(self, support: Support, seed: int) -> list[int]:
        return in_rounds(enumerate(support.labels), seed)

    def written(self, support: Support) -> list[str]:
        names = class_names(support)
        return [names[label] for label in support.labels]


def _one_class_each(table: DataTable, column: int, are_chosen: bool) -> list[str]:
    """`are_chosen`: whether the study lists its classes, so that no combination can become one."""
    found = list(map(labels_in, table.cells(column)))
    first = [[labels[0] if labels else ""] for labels in found]
    names = replace(table, header=[table.header[column]], rows=first).names(0, "label")
    if separator := "" if are_chosen else separator_in(set(names)):
        found = [[part.strip() for part in name.split(separator)] for name in names]
    several = [row for row, labels in enumerate(found) if len(labels) > 1]
    count = len({text_of(label) for labels in found for label in labels} - {""})
    table.object_to(
        several,
        f"The label column '{table.header[column]}' has {count:,} labels, and gives more than one "
        f"to {counted(len(several), 'row')},",
        "Multi-label tasks are not supported, so keep one label a row."
        + " Or list the classes to keep in `classes`, as they are written." * bool(separator),
    )
    table.object_to(
        _shifted(table, column, names),
        "The label seems to stand a column too far right, after a piece of the text,",
        f"Put double quotes around text that holds {table.delimiter!r}."
        if table.delimiter
        else "Join the text's pieces, and move the label back.",
    )
    return names


def labels_in(cell: Any) -> list[Any]:
    """A list's items, also where it is printed in the cell, or is Label Studio's `choices`."""
    if isinstance(cell, str) and cell.startswith('{"choices"'):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, dict) and "choices" in cell:
        cell = cell["choices"]
    items = as_list(cell)
    if items is None or any(isinstance(item, list | dict) for item in items):
        return [cell]
    return list(dict.fromkeys(items))


def separator_in(names: set[str]) -> str:
    """What joins labels, if most names that hold it are made of other names.

    In a hierarchy, such as `cards|lost` or `Yes, partly`, the later parts are not among the first.
    """
    for mark in _SEPARATORS:
        split = [[part.strip() for part in name.split(mark)] for name in names]
        joined = [p for p in split if p[1:] and all(p) and not "".join(p).isdigit()]
        firsts = {parts[0] for parts in split}
        made = [p for p in joined if firsts & set(p[1:]) or (mark in "#;" and p[0] in names)]
        if 2 * len(made) > len(joined):
            return mark
    return ""


def _shifted(table: DataTable, column: int, names: list[str]) -> list[int]:
    """Rows whose label is like no other, and which have another row's label further right."""
    sizes, later = Counter(names), range(column + 1, len(table.header))

    def holds_labels(other: int) -> bool:
        return 2 * sum(text_of(cell) in sizes for cell in table.cells(other)) > len(names)

    lone = [row for row, name in enumerate(names) if sizes[name] == 1 and not name.isdigit()]
    spare = [other for other in later if not holds_labels(other)] if lone and table.is_typed else []
    right = {row: {text_of(table.rows[row][other]) for other in spare} for row in lone}
    return [row for row in lone if (right[row] - {"", names[row]}) & sizes.keys()]
