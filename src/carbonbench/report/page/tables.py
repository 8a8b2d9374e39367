"""The CSV files as the page shows them, within a number of bytes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

from markupsafe import escape

from carbonbench.analysis.tables.files import SECTIONS, TITLES, read_table
from carbonbench.analysis.wording import amount
from carbonbench.report.layout import joined_cell, layout_of

MOST_ROWS = 1000
# Columns whose cells are names, even when they look like numbers.
_NAMES = re.compile(
    r"tasks?|gate|policy|costs|scope|level|stratum|knob|backbone|winner|loser|better_.+|"
    r"(by_|against_|top_)?(method.*|config)"
)
_CELL_MARKUP, _ROW_MARKUP = len("<td></td>"), len("<tr></tr>\n")
Record = dict[str, str]


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    names: list[bool]  # for each column, whether it holds names and not numbers
    rows: list[list[str]]
    length: int  # of the file

    @property
    def title(self) -> str:
        return TITLES[self.name]

    @property
    def section(self) -> str:
        return SECTIONS.get(self.name, "tables")


def records_of(folder: Path, name: str) -> list[Record]:
    header, *rows = read_table(folder, name)
    return [dict(zip(header, row, strict=True)) for row in rows]


def size_of(cells: Iterable[str]) -> int:
    return _ROW_MARKUP + sum(_CELL_MARKUP + len(escape(cell).encode()) for cell in cells)


def fitted_tables(folder: Path, names: Sequence[str], room: float) -> list[Table]:
    """The configs' means may take half the room. Of the rest, small tables stay whole, and the
    large ones share what is left."""
    tables = [_table(name, records) for name in names if (records := records_of(folder, name))]
    sizes = {table.name: list(accumulate(map(size_of, table.rows))) for table in tables}
    in_turn = sorted(tables, key=lambda table: (table.name != "points", sizes[table.name][-1]))
    for done, table in enumerate(in_turn):
        own = room / (2 if table.name == "points" else len(tables) - done)
        fitting = [size for size in sizes[table.name] if size <= own]
        del table.rows[len(fitting) :]
        room -= max(fitting, default=0)
    return tables


def _table(name: str, records: list[Record]) -> Table:
    """Columns that are empty throughout are dropped, and so are the parts of a cost."""
    layout, shown = layout_of(list(records[0])), records[:MOST_ROWS]
    parts = {f"{c}_{part}" for c, ends in layout.items() if ends for part in ("adapt", "infer")}
    columns = {}
    for column, ends in layout.items():
        cells = [record.get(column, "") for record in shown]
        is_name = _NAMES.fullmatch(column) or (name == "ablations" and column in ("from", "to"))
        is_name = bool(is_name) or not all(map(_is_number, filter(None, cells)))
        cells = cells if is_name else list(map(number, cells))
        if ends:
            bounds = ([number(record[end]) for end in ends] for record in shown)
            cells = [joined_cell(column, c, *own) for c, own in zip(cells, bounds, strict=True)]
        if any(cells) and column not in parts:
            columns[column] = is_name, cells
    rows = [list(row) for row in zip(*(cells for _, cells in columns.values()), strict=True)]
    names = [is_name for is_name, _ in columns.values()]
    return Table(name, list(columns), names, rows, len(records))


def _is_number(text: str) -> bool:
    """As the CSV files write one, so not `007` or `1_000`."""
    return bool(re.fullmatch(r"-?(inf|(0|[1-9]\d*)(\.\d+)?(e[+-]\d+)?)", text, re.ASCII))


@lru_cache(maxsize=4096)
def number(text: str) -> str:
    return amount(float(text)) if _is_number(text) else text
