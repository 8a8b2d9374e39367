"""A log's columns of text, read as numbers or refused by their rows."""

from collections.abc import Sequence

import pandas as pd

from carbonbench.analysis.reading.columns import IF_NO_COST
from carbonbench.analysis.reading.log import Log
from carbonbench.core.numbers import Written


def with_numbers(log: Log, needed: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    """The log's frame with these text columns as floats. An optional one may stay text."""
    written = {column: Written(log.frame[column]) for column in (*needed, *optional)}
    written = {c: cells for c, cells in written.items() if c in needed or cells.mostly_numbers}
    # Where a column's own cells do not show its mark, the file's other numbers may.
    in_file = set().union(*(cells.marks for cells in written.values()))
    frame = log.frame.copy(deep=False)
    for column, cells in written.items():
        frame[column] = _parsed(log, column, cells, cells.marks or in_file, column not in needed)
    return frame


def _parsed(log: Log, column: str, cells: Written, marks: set[str], guessed: bool) -> pd.Series:
    way_out = f" {IF_NO_COST}" if guessed else ""
    log.refuse(
        ~(cells.missing | cells.point | cells.comma),
        f"'{column}' is not a number",
        f"Write the bare number, with no unit, and leave an unknown cost empty.{way_out}",
        column,
    )
    if marks not in ({"."}, {","}):
        log.refuse(
            cells.text.str.contains(",", regex=False),
            f"The comma in '{column}' could mark decimals or thousands",
            f"Write every number with a decimal point and no thousands separator.{way_out}",
            column,
        )
    return cells.values(marks)
