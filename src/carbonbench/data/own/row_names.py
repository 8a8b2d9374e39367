"""What a user calls each row of their own data: its id, or else its place."""

import re
from pathlib import Path

from carbonbench.core.data_table import DataTable, column_name, text_of
from carbonbench.core.files import user_path
from carbonbench.data.examples import Data
from carbonbench.data.own.columns import expected_names
from carbonbench.data.own.formats import read_blocks
from carbonbench.data.settings import Dataset

PLACE = "Place"
# Likeliest first. A blank heading is that of an index which pandas wrote.
_ID_COLUMNS = (
    r"id",
    r"(.+_)?(id|uuid|guid|key)",
    r"(.+_)?(no\.?|number|ref|#)|idx|index|row|unnamed:_\d+|",
)
_CAMEL_ID = re.compile(r"(?<=[a-z])(?=(Id|ID)$)")
_DISTINCT = 0.9  # of an id's cells: a customer's id recurs, and names no row


def row_names(data: Data, dataset: Dataset) -> tuple[str, list[str]]:
    """The heading of the names, and one for each of `data.origins`."""
    root, paths = user_path(dataset.path), list(dict.fromkeys(path for path, _ in data.origins))
    if not data.columns:
        return PLACE, [_within(path, root) for path, _ in data.origins]
    roles = {*data.columns.get("input", ()), *data.columns.get("label", ())}
    names, headings = dict[tuple[Path, int], str](), list[str]()
    for path in paths:
        table = next(read_blocks(path, expected_names(dataset), dataset.sheet, None))
        column = _id_column(table, roles)
        headings += [] if column is None else [table.header[column] or "index"]
        file = f"{_within(path, root)}, " * (len(paths) > 1)
        for line, row in zip(table.lines, table.rows, strict=True):
            own = "" if column is None else text_of(row[column])
            names[path, line] = own or f"{file}{table.unit} {line}"
    return next(iter(headings), PLACE), [names.get(origin, "") for origin in data.origins]


def _id_column(table: DataTable, roles: set[str]) -> int | None:
    for pattern in _ID_COLUMNS:
        for column, heading in enumerate(table.header):
            if heading in roles or not re.fullmatch(
                pattern, column_name(_CAMEL_ID.sub("_", heading))
            ):
                continue
            cells = list(filter(None, map(text_of, table.cells(column))))
            if cells and len(set(cells)) >= _DISTINCT * len(cells):
                return column
    return None


def _within(path: Path, root: Path) -> str:
    """A report is shared, so it names no folder above the data."""
    return path.relative_to(root).as_posix() if root in path.parents else path.name
