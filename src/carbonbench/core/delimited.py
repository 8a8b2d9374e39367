"""CSV and TSV files, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from carbonbench.core.data_table import LIMIT_MB, MAX_CELL_CHARACTERS, DataTable, column_name
from carbonbench.core.errors import Report, UserError, fail, listed
from carbonbench.core.text import read_text

_DELIMITERS = ",;\t|"
HEADER_WITHIN = 30


def read_delimited(path: Path, expected: Collection[str]) -> DataTable:
    """`expected` holds names that the header may have, by which it is told from a title."""
    return parse_delimited(read_text(path, LIMIT_MB), path, expected)


def parse_delimited(
    text: str, path: Path, expected: Collection[str], report: Report = fail
) -> DataTable:
    """Its cells are trimmed text. Rows that are reported are left out."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        cause = "This is not a text table: the line holds a NUL character."
        raise UserError(cause, "Save it as CSV, without any.", f"{path}:{line}")
    # Files that were joined end to end keep each one's byte-order mark.
    text = text.replace("\n\ufeff", "\n")
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    lines, names = list(io.StringIO(text, newline=None)), set(map(column_name, expected))
    delimiter, header_line = _find_header(lines[:HEADER_WITHIN], names)
    records = _records(lines, delimiter, path, header_line)
    if not any(header := next(records, (0, 0, list[str]()))[2]):
        raise UserError("The file is empty.", "Give it a header line and some rows.", path)
    rows, ends, wide, width = {}, {}, {}, len(header)
    for line, end, cells in records:
        row = cells[:width] + [""] * (width - len(cells))
        if any(cells[width:]):
            wide[line] = len(cells)
        elif any(row) and not is_header_again(row, header):
            rows[line] = row
            if end > line:
                ends[line] = end
    if wide and not names & set(map(column_name, header)) and 4 * len(wide) > len(rows):
        raise UserError(
            "This is no table: no line names its columns, and its lines differ in their cells.",
            "Give it a header, such as `text,label`, and as many cells on each line.",
            path,
        )
    if wide:
        report(_too_wide(wide, width, delimiter, path))
    for line in _with_whole_rows(rows, ends, lines, delimiter):
        cause = f"A quote opens here and closes on line {ends[line]}, so one cell holds whole rows."
        fix = 'Remove the stray quotes, or put the text in quotes and write each one in it as "".'
        report(UserError(cause, fix, f"{path}:{line}"))
        del rows[line]
    if not rows:
        raise UserError("The file has a header and no rows.", "Add the rows below it.", path)
    kept = list(rows.values())
    return DataTable(path, header, kept, list(rows), delimiter=delimiter, is_typed=True)


def _too_wide(cells: dict[int, int], width: int, delimiter: str, path: Path) -> UserError:
    first, *others = cells
    more = f" Line {listed(others)} too." if others else ""
    mark = "a tab" if delimiter == "\t" else repr(delimiter)
    return UserError(
        f"The row has {cells[first]} cells, but the header has {width}.{more}",
        f"Put double quotes around text that holds {mark}.",
        f"{path}:{first}",
    )


def _with_whole_rows(
    rows: dict[int, list[str]], ends: dict[int, int], lines: list[str], delimiter: str
) -> Iterator[int]:
    """Rows of several lines that are each as wide as a row, and have another row's values."""
    known: list[set[str]] = []
    for line, end in ends.items():
        row, inner = rows[line], [text for text in lines[line - 1 : end - 1] if text.strip()]
        whole = [text.rstrip().split(delimiter) for text in inner]
        whole = [cells for cells in whole if len(cells) >= len(row)]
        if 2 * len(whole) > len(inner):
            known = known or [set(column) - {""} for column in zip(*rows.values(), strict=True)]
            at = next(column for column, cell in enumerate([*row, "\n"]) if "\n" in cell)
            # The text may hold delimiters, so the columns after it are counted from the end. Those
            # before it are the row's own on its first line.
            places = [*range(at), *range(at + 1 - len(row), 0)]
            if any(
                cells[place] in known[place]
                for number, cells in enumerate(whole)
                for place in places
                if number or place < 0
            ):
                yield line


def is_header_again(row: Iterable[str], header: list[str]) -> bool:
    return all(cell.casefold() == name.casefold() for cell, name in zip(row, header, strict=True))


def header_rank(cells: list[str], expected: set[str]) -> tuple[int, ...]:
    """The header is the first row of the highest rank."""
    named = len({column_name(cell) for cell in cells} & expected)
    filled = sum(map(bool, cells))
    # A row of data may hold one expected name by chance, but hardly beside several other words
    # and no number. It may also have more cells than the header.
    wide = named and filled > 2 and not any(re.fullmatch(r"[-+\d.,]+", cell) for cell in cells)
    return 2 if named >= 2 else bool(wide), min(filled, 2)


def _find_header(lines: list[str], expected: set[str]) -> tuple[str, int]:
    """Its delimiter and its line."""
    lines = [line[:MAX_CELL_CHARACTERS] for line in lines]

    def cells(start: int, delimiter: str) -> list[str]:
        try:
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            return [cell.strip() for cell in next(reader)]
        except csv.Error:
            return []

    # Where no names settle it, the delimiter that gives the most lines the same width does.
    found = {(d, start): cells(start, d) for start in range(len(lines)) for d in _DELIMITERS}
    widths = Counter((d, len(row)) for (d, _), row in found.items() if len(row) > 1)
    evenness = {d: max(widths[d, len(row)] for row in found.values()) for d, _ in found}
    delimiter, start = max(
        found, key=lambda at: (header_rank(found[at], expected), evenness[at[0]]), default=(",", 0)
    )
    return delimiter, start + 1


def _has_bare_quotes(lines: list[str]) -> bool:
    """TSV is often written without quoting: each line is a row, and a quote is only a character."""
    quoted = [line for line in lines if '"' in line]
    # Where a quoted cell breaks the line, each piece lacks some of the row's tabs.
    if any(line.count("\t") < lines[0].rstrip().count("\t") for line in quoted):
        return False
    cells = (cell.strip() for line in quoted for cell in line.split("\t"))
    return any(cell[:1] == '"' and not re.fullmatch(r'"(?:[^"]|"")*+"', cell) for cell in cells)


def _records(
    lines: list[str], delimiter: str, path: Path, first_line: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, last line and cells."""
    lines = lines[first_line - 1 :]
    quoting: Any = csv.QUOTE_MINIMAL
    if delimiter == "\t" and _has_bare_quotes(lines):
        quoting = csv.QUOTE_NONE
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    start = first_line
    try:
        for cells in reader:
            yield start, first_line + reader.line_num - 1, [cell.strip() for cell in cells]
            start = first_line + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"The row cannot be read: {error}.",
            'Close each quote, write a quote inside quoted text as "", and keep a cell under '
            f"{MAX_CELL_CHARACTERS:,} characters.",
            f"{path}:{start}",
        ) from None
