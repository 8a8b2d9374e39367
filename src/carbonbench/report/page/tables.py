"""The tables as the page shows them, within a number of bytes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import escape

from carbonbench.analysis.tables.registry import read_table
from carbonbench.analysis.tables.rows import Row
from carbonbench.analysis.tables.table import Table
from carbonbench.analysis.wording import amount, joined_cell

MOST_ROWS = 1000
_CELL_MARKUP, _ROW_MARKUP = len("<td></td>"), len("<tr></tr>\n")


@dataclass(frozen=True)
class ShownTable:
    table: Table
    header: list[str]
    names: list[bool]  # for each column, whether it holds names and not numbers
    rows: list[list[str]]
    length: int  # of the file


def rows_of(frame: pd.DataFrame) -> list[Row]:
    """An empty cell is an empty text, as the page shows it."""
    return frame.astype(object).where(frame.notna(), "").to_dict("records")


def size_of(cells: Iterable[object]) -> int:
    return _ROW_MARKUP + sum(_CELL_MARKUP + len(escape(cell).encode()) for cell in cells)


def fitted_tables(folder: Path, declared: Sequence[Table], room: float) -> list[ShownTable]:
    """The configs' means may take half the room. Of the rest, small tables stay whole, and the
    large ones share what is left."""
    frames = ((table, read_table(folder, table.name)) for table in declared)
    tables = {table.name: _shown(table, frame) for table, frame in frames if len(frame)}
    sizes = {name: list(accumulate(map(size_of, own.rows))) for name, own in tables.items()}
    for done, name in enumerate(sorted(tables, key=lambda n: (n != "points", sizes[n][-1]))):
        own = room / (2 if name == "points" else len(tables) - done)
        fitting = [size for size in sizes[name] if size <= own]
        del tables[name].rows[len(fitting) :]
        room -= max(fitting, default=0)
    return list(tables.values())


def _shown(table: Table, frame: pd.DataFrame) -> ShownTable:
    """Columns that are empty throughout are dropped, and so are the parts of a cost."""
    layout, rows = table.layout(list(frame)), rows_of(frame[:MOST_ROWS])
    parts = {f"{c}_{part}" for c, ends in layout.items() if ends for part in ("adapt", "infer")}
    columns = {
        name: [joined_cell(name, *(_text(row.get(c, "")) for c in (name, *ends))) for row in rows]
        for name, ends in layout.items()
        if name not in parts
    }
    header = [name for name, cells in columns.items() if any(cells)]
    names = [name in frame and frame[name].dtype.kind not in "if" for name in header]
    cells = [list(row) for row in zip(*map(columns.__getitem__, header), strict=True)]
    return ShownTable(table, header, names, cells, len(frame))


def _text(cell: Any) -> str:
    return amount(cell) if type(cell) in (int, float) else str(cell)
