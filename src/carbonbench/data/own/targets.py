"""A table's targets, and the family that they suit."""

import re
from typing import Any

from carbonbench.core.delimited import column_name
from carbonbench.data.own import quantities
from carbonbench.data.own.columns import LABELS
from carbonbench.data.own.label_cells import one_class_each
from carbonbench.data.own.sheet import Sheet, text_of
from carbonbench.data.own.spans import from_offsets, holds_spans
from carbonbench.data.tags import PREFIXED, Tagged, stray_tags

# With no more values than this, numbers are taken for the names of classes.
_FEW = 20
_WHOLE = re.compile(r"[-+\N{MINUS SIGN}]?\d*([.,]0*)?")
_SECTION = re.compile(r"[1-9]\d*[.,]0*[1-9]\d*")
_CLASS_WORDS = re.compile("label|class|categor|intent|topic|code|(^|_)id$")


def natural_family(sheet: Sheet, column: int) -> str:
    if column in sheet.called(*LABELS["generation"]):
        return "generation"
    if holds_spans(sheet, column):
        return "tagging"
    tags = [text_of(tag) for row in sheet.rows[:50] for tag in _words(row[column])]
    if "O" in tags and len(tags) > len(sheet.rows[:50]) and all(map(PREFIXED.fullmatch, tags)):
        return "tagging"
    if column in sheet.called(*LABELS["tagging"]) and sheet.called("tokens", "words"):
        return "tagging"
    if not quantities.is_numeric(sheet, column):
        return "classification"
    values = set(map(text_of, sheet.cells(column)))
    # Codes such as 1.1 and 1.2 recur, so they stay classes unless the column says otherwise.
    has_fractions = not all(map(_WHOLE.fullmatch, values))
    if _are_codes(column_name(sheet.header[column]), values, len(sheet.rows)):
        return "classification"
    if has_fractions + (len(values) > _FEW) + (column in sheet.called("score", "rating")) > 1:
        return "regression"
    return "regression" if 2 * len(values) > len(sheet.rows) > 2 * _FEW else "classification"


def _are_codes(name: str, values: set[str], rows: int) -> bool:
    """Ratings can be called `label` too, but some of those are whole or under 1."""
    if 2 * len(values) > rows or not _CLASS_WORDS.search(name) or re.search("score|rating", name):
        return False
    return "label" not in name or all(map(_SECTION.fullmatch, values))


def doubts(sheet: Sheet, column: int, labels: list[str]) -> list[str]:
    """About taking a column for classes, where no `family` said so."""
    name, count = sheet.header[column], len(set(labels))
    if count <= _FEW or _CLASS_WORDS.search(column_name(name)):
        return []
    warning = (
        f"{sheet.path}: the {count:,} numbers in '{name}' are taken for classes. If they are "
        "amounts, set `family` to regression. If they are classes, set it to classification."
    )
    return [warning] if quantities.is_numeric(sheet, column) else []


def classes(sheet: Sheet, columns: list[int], are_chosen: bool) -> list[str]:
    if len(columns) == 1:
        return one_class_each(sheet, columns[0], are_chosen)
    return [sheet.header[max(columns, key=lambda c: float(row[c]))] for row in sheet.rows]


def answers(sheet: Sheet, column: int) -> list[tuple[str, ...]]:
    found = []
    for cell in sheet.cells(column):
        # SQuAD's answers carry their positions, as a map of lists or a list of maps.
        given = cell.get("text") if isinstance(cell, dict) else cell
        each = [given] if (listed := quantities.as_list(given)) is None else listed
        texts = (text_of(one.get("text") if isinstance(one, dict) else one) for one in each)
        found.append(tuple(dict.fromkeys(filter(None, texts))))
    sheet.object_to(
        [row for row, texts in enumerate(found) if not texts],
        f"The label column '{sheet.header[column]}' is blank",
        "Fill it in, or remove the row: a blank answer cannot be scored.",
    )
    return found


def tagged(sheet: Sheet, words: int, tags: int) -> list[Tagged]:
    if holds_spans(sheet, tags):
        return from_offsets(sheet, words, tags)
    pairs = [
        [list(map(text_of, _words(row[column]))) for column in (words, tags)] for row in sheet.rows
    ]
    names = sheet.header[words], sheet.header[tags]
    sheet.refuse(
        [i for i, (said, marks) in enumerate(pairs) if len(said) != len(marks) or not any(said)],
        "'{}' and '{}' are blank or differ in length".format(*names),
        "Give one tag for each word, as a list or with spaces between.",
    )
    used = {mark for _, marks in pairs for mark in marks}
    wrong = stray_tags(used) | {mark for mark in used if mark.isdigit() or not mark}
    sheet.refuse(
        [row for row, (_, marks) in enumerate(pairs) if wrong.intersection(marks)],
        f"The label column '{names[1]}' holds a tag that lacks its prefix, is blank or a number",
        "Write the tags' names, such as O, B-person and I-person.",
    )
    return [Tagged.from_tags(*pair) for pair in pairs]


def _words(cell: Any) -> list[Any]:
    return quantities.as_list(cell) or text_of(cell).split()
