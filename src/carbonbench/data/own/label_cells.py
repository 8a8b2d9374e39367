"""What a cell of the label column holds: no label, one, or several."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from carbonbench.core.errors import counted
from carbonbench.data.examples import comparable
from carbonbench.data.own.quantities import as_list
from carbonbench.data.own.sheet import Sheet, text_of
from carbonbench.data.own.spans import holds_spans

_MINUS_ONE = re.compile(r"-1([.,]0+)?")
_PLACEHOLDER = re.compile(r"(?i:unlabell?ed|#n/a|<na>|nan)|\\N")
# These are placeholders where no class looks like them: `-` beside `+` is a class.
_SIGNS, _CAPITALS = re.compile(r"\?+|-+"), re.compile("TODO|TBD|NULL")
# These can be classes, unless a whole part of the data has no other.
_HIDDEN = re.compile(rf"|n/?a|none|null|unknown|hidden|{_MINUS_ONE.pattern}", re.IGNORECASE)
_SEPARATORS = ("#", ",", ";", "|", " / ")


def labelled(
    sheet: Sheet, column: int, parts: int | None, is_part: bool, classes: Collection[str]
) -> tuple[Sheet, Counter[str]]:
    """The rows that have a label, and what the others hold. `classes` are never placeholders."""
    texts = list(map(text_of, sheet.cells(column)))
    marks = set() if column in sheet.called("answer", "answers") else _placeholders(set(texts))
    if holds_spans(sheet, column):
        marks.discard("[]")  # a sentence without entities
    # Label Studio's and doccano's tables hold the rows that are still to do.
    if sheet.annotations or sheet.called("annotation_id") or {"id", "Comments"} <= {*sheet.header}:
        marks.add("")
    of_part = defaultdict(set)
    names = [""] * len(texts) if parts is None else list(map(text_of, sheet.cells(parts)))
    for name, text in zip(names, texts, strict=True):
        of_part[name].add(text)
    hidden = {
        name
        for name, (first, *others) in of_part.items()
        if (is_part or len(of_part) > 1) and not others and _HIDDEN.fullmatch(first)
    }
    wanted = set(map(comparable, classes))
    gone = {
        row: "" if text == "[]" else text
        for row, (name, text) in enumerate(zip(names, texts, strict=True))
        if (text in marks or name in hidden) and comparable(text) not in wanted
    }
    if not classes and "0" in {text.removesuffix(".0") for text in texts}:
        sheet.object_to(
            [
                r
                for r, text in gone.items()
                if _MINUS_ONE.fullmatch(text) and names[r] not in hidden
            ],
            "The label -1 could be a class, or stand for no label,",
            "List the true classes in `classes`, with or without it.",
        )
    kept = sheet.only([row for row in range(len(texts)) if row not in gone]) if gone else sheet
    return kept, Counter(gone.values())


def _placeholders(texts: set[str]) -> set[str]:
    found = {text for text in texts if text == "[]" or _PLACEHOLDER.fullmatch(text)}
    signs, capitals, minus_ones = (
        set(filter(kind.fullmatch, texts)) for kind in (_SIGNS, _CAPITALS, _MINUS_ONE)
    )
    others = {t.removesuffix(".0") for t in texts - found - signs - capitals - minus_ones - {""}}
    if all(any(map(str.isalnum, text)) for text in others):
        found |= signs
    if not any(map(str.isupper, others)):
        found |= capitals
    # Beside names, or classes that count from 0 past 1. In -1, 0, 1 it is a class.
    counts = len(others) > 2 and others == set(map(str, range(len(others))))
    if counts or (others and all(text[0].isalpha() for text in others)):
        found |= minus_ones
    return found


def one_class_each(sheet: Sheet, column: int, are_chosen: bool) -> list[str]:
    """`are_chosen`: whether the study lists its classes, so that no combination can become one."""
    found = list(map(_labels, sheet.cells(column)))
    first = [[labels[0] if labels else ""] for labels in found]
    names = replace(sheet, header=[sheet.header[column]], rows=first).names(0, "label")
    if separator := "" if are_chosen else _separator(set(names)):
        found = [[part.strip() for part in name.split(separator)] for name in names]
    several = [row for row, labels in enumerate(found) if len(labels) > 1]
    count = len({text_of(label) for labels in found for label in labels} - {""})
    sheet.object_to(
        several,
        f"The label column '{sheet.header[column]}' has {count:,} labels, and gives more than one "
        f"to {counted(len(several), 'row')},",
        "Multi-label tasks are not supported, so keep one label a row."
        + " Or list the classes to keep in `classes`, as they are written." * bool(separator),
    )
    sheet.object_to(
        _shifted(sheet, column, names),
        "The label seems to stand a column too far right, after a piece of the text,",
        f"Put double quotes around text that holds {sheet.delimiter!r}."
        if sheet.delimiter
        else "Join the text's pieces, and move the label back.",
    )
    return names


def _labels(cell: Any) -> list[Any]:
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


def _separator(names: set[str]) -> str:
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


def _shifted(sheet: Sheet, column: int, names: list[str]) -> list[int]:
    """Rows whose label is like no other, and which have another row's label further right."""
    sizes, later = Counter(names), range(column + 1, len(sheet.header))

    def holds_labels(other: int) -> bool:
        return 2 * sum(text_of(cell) in sizes for cell in sheet.cells(other)) > len(names)

    lone = [row for row, name in enumerate(names) if sizes[name] == 1 and not name.isdigit()]
    spare = [other for other in later if not holds_labels(other)] if lone and sheet.is_typed else []
    right = {row: {text_of(sheet.rows[row][other]) for other in spare} for row in lone}
    return [row for row in lone if (right[row] - {"", names[row]}) & sizes.keys()]
