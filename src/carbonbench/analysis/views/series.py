"""From the rows of a table to the lines of a `Plot`."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from carbonbench.analysis.summary import Plot, Series
from carbonbench.analysis.tables.rows import Row

MOST_PANES = 9


def series_of(
    label: str, rows: Sequence[Row], x: str, y: str, ends: str | None = None, style: Any = "line"
) -> Series:
    """`ends` begins the names of the interval's columns."""
    known = sorted((row for row in rows if row[y] is not None), key=itemgetter(x))
    columns = {"x": x, "y": y} | ({"lo": f"{ends}_lo", "hi": f"{ends}_hi"} if ends else {})
    values = {name: [row[column] for row in known] for name, column in columns.items()}
    return Series(label=label, style=style, **values)


def paged(plot: Plot) -> Iterator[Plot]:
    """As several figures, where one would not fit a page."""
    for page, start in enumerate(range(0, len(plot.panes), MOST_PANES), 1):
        panes = plot.panes[start : start + MOST_PANES]
        yield plot.model_copy(update={"name": plot.name + f"-{page}" * (page > 1), "panes": panes})
