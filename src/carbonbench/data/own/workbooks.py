"""Excel and OpenDocument workbooks: which sheet holds the data, and its rows."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from carbonbench.core.data_table import DataTable, refuse_if_it_unpacks_larger, text_of
from carbonbench.core.delimited import HEADER_WITHIN, header_rank, is_header_again
from carbonbench.core.errors import UserError, counted, listed, suggest

Rows = Iterable[tuple[int, Sequence[Any]]]  # each with its number
_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,7})"')
_MOST_EMPTY_CELLS = 1_000_000


def read_workbook(path: Path, expected: set[str], chosen: str | None) -> DataTable:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        is_sparse = zipfile.is_zipfile(path) and _is_sparse(path)
        with CalamineWorkbook.from_path(path) as book:
            if chosen and chosen not in book.sheet_names:
                cause = f"There is no sheet '{chosen}'."
                raise UserError(cause, suggest(chosen, book.sheet_names), path)
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            pages = {
                name: _streamed(path, name) if is_sparse else _rows(book.get_sheet_by_name(name))
                for name in ([chosen] if chosen else shown)
            }
            sheets = {n: s for n, rows in pages.items() if (s := _table(path, rows, expected))}
    except (CalamineError, zipfile.BadZipFile) as error:
        cause = f"The workbook cannot be read ({error})."
        raise UserError(cause, "Save it again with no password, or as CSV.", path) from None
    if not sheets:
        raise UserError("The workbook is empty.", "Give it a header row and some rows.", path)
    ranks = {name: header_rank(table.header, expected) for name, table in sheets.items()}
    best = max(ranks, key=ranks.__getitem__)
    # A legend of the classes can have a likelier header than the data.
    rivals = {
        name: len(table.rows)
        for name, table in sheets.items()
        if ranks[name] == ranks[best]
        or (len(table.rows) > len(sheets[best].rows) and sum(map(bool, table.header)) > 1)
    }
    if len(rivals) > 1:
        sizes = listed(f"{name} ({counted(size, 'row')})" for name, size in rivals.items())
        raise UserError(
            f"Several sheets could hold the data: {sizes}.",
            "Name one in the study, as in `dataset: {path: ..., sheet: NAME}`.",
            path,
        )
    return sheets[best]


def _is_sparse(path: Path) -> bool:
    """Whether a sheet spans far more cells than it has bytes, as one stray cell can make it."""
    with zipfile.ZipFile(path) as archive:
        refuse_if_it_unpacks_larger(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            if member.filename.startswith("xl/worksheets/"):
                with archive.open(member) as file:
                    last = _LAST_CELL.search(file.read(4096))
                letters, rows = last.groups() if last else (b"", b"0")
                width = sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1]))
                if width * int(rows) > _MOST_EMPTY_CELLS + member.file_size:
                    return True
    return False


def _rows(page: Any) -> Rows:
    return enumerate(page.to_python(), page.start[0] + 1) if page.start else []


def _streamed(path: Path, name: str) -> Rows:
    """Far slower than calamine, which however holds every empty cell."""
    import openpyxl

    with path.open("rb") as file:
        page = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
        if hasattr(page, "reset_dimensions"):  # A chart has no cells.
            page.reset_dimensions()
            yield from enumerate(page.values, 1)


def _table(path: Path, rows: Rows, expected: set[str]) -> DataTable | None:
    filled = {number: row for number, row in rows if any(map(text_of, row))}
    top = {n: list(map(text_of, row)) for n, row in islice(filled.items(), HEADER_WITHIN)}
    if not top:
        return None
    start = max(top, key=lambda number: header_rank(top[number], expected))
    header = top[start]
    below = (
        (number, [*row[: len(header)], *[""] * (len(header) - len(row))])
        for number, row in filled.items()
        if number > start
    )
    kept = {
        number: row
        for number, row in below
        if any(map(text_of, row)) and not is_header_again(map(text_of, row), header)
    }
    return DataTable(path, header, list(kept.values()), list(kept), "row", is_typed=True)
