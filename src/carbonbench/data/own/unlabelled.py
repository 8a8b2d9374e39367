"""The rows of a table that have no label, whatever stands in its place."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from carbonbench.core.data_table import DataTable, text_of
from carbonbench.core.text import comparable
from carbonbench.data.own.columns import readers
from carbonbench.families.label_cells import mark_in

_MINUS_ONE = re.compile(r"-1([.,]0+)?")
_PLACEHOLDER = re.compile(r"(?i:unlabell?ed|#n/a|<na>|nan)|\\N")
# These are placeholders where no class looks like them: `-` beside `+` is a class.
_SIGNS, _CAPITALS = re.compile(r"\?+|-+"), re.compile("TODO|TBD|NULL")
# These can be classes, unless a whole part of the data has no other.
_HIDDEN = re.compile(rf"|n/?a|none|null|unknown|hidden|{_MINUS_ONE.pattern}", re.IGNORECASE)


def labelled(
    table: DataTable,
    column: int,
    family: str | None,
    parts: int | None,
    is_part: bool,
    classes: Collection[str],
) -> tuple[DataTable, Counter[str]]:
    """The rows that have a label, and what the others hold. `classes` are never placeholders."""
    texts = list(map(text_of, table.cells(column)))
    if column in table.declared_as("class"):
        rows = [row for row, text in enumerate(texts) if text]
        return table.only(rows), +Counter({"": len(texts) - len(rows)})
    marks = _placeholders(set(texts))
    for name, reader in readers(table, [column], classes).items() if marks or "" in texts else ():
        if name == family or reader.suits():
            marks = {mark for mark in marks if not reader.is_label(mark)}
            marks.update([""] * reader.blanks_are_unlabelled())
    # Label Studio's and doccano's tables hold the rows that are still to do.
    if table.annotations or table.called("annotation_id") or table.is_from_doccano:
        marks.add("")
    of_part = defaultdict(set)
    names = [""] * len(texts) if parts is None else list(map(text_of, table.cells(parts)))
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
        table.object_to(
            [
                r
                for r, text in gone.items()
                if _MINUS_ONE.fullmatch(text) and names[r] not in hidden
            ],
            "The label -1 could be a class, or stand for no label,",
            "List the true classes in `classes`, with or without it.",
        )
    kept = table.only([row for row in range(len(texts)) if row not in gone]) if gone else table
    return kept, Counter(gone.values())


def marked(table: DataTable, columns: list[int]) -> tuple[DataTable, Counter[str]]:
    """As `labelled`, for a column a class. Where others hold zeros, a blank row is unlabelled."""
    rows = [[row[column] for column in columns] for row in table.rows]
    if not any(mark_in(cell) is False for row in rows for cell in row):
        return table, Counter()
    kept = [at for at, row in enumerate(rows) if any(map(text_of, row))]
    return table.only(kept), +Counter({"": len(rows) - len(kept)})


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
