"""The tables as the page shows them, within a number of bytes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import escape

from carbonbench.analysis.ranking import OVERALL
from carbonbench.analysis.tables.registry import TABLES, read_table
from carbonbench.analysis.tables.rows import Row
from carbonbench.analysis.tables.table import Table
from carbonbench.analysis.wording import amount, config_name, joined_cell

MOST_ROWS = 1000
_CELL_MARKUP, _ROW_MARKUP = len("<td></td>"), len('<tr><th scope="row"></tr>\n')
# The page gives these elsewhere: in the answer, the ranking, the figure of wins and the mistakes.
_RESTATED = ("results", "leaderboard", "wins", "crossings", "confusions", "worst_examples")
# A table with one of these says how good a config is on the rows at hand.
_JUDGEMENTS = {"utility_lo", "rank_lo", "verdict", "certified"}
# These lead a row, in one cell that stays in view.
_NAMING = ("gate", "task", "method", "config", "method_a", "method_b")


@dataclass(frozen=True)
class ShownTable:
    """One with no header is only offered for download."""

    table: Table
    header: list[str] = field(default_factory=list)
    names: list[bool] = field(default_factory=list)  # for each column: whether it holds no numbers
    rows: list[list[str]] = field(default_factory=list)
    length: int = 0  # of all its rows
    meanings: dict[str, str] = field(default_factory=dict)  # by the headings that share each


def rows_of(frame: pd.DataFrame) -> list[Row]:
    """An empty cell is an empty text, as the page shows it."""
    return frame.astype(object).where(frame.notna(), "").to_dict("records")


def fitted_tables(
    folder: Path, names: Sequence[str], benchmarked: Collection[str], room: float
) -> list[ShownTable]:
    """The configs' means may take half the room. Of the rest, small tables stay whole, and the
    large ones share what is left."""
    frames = {name: frame for name in names if len(frame := read_table(folder, name))}
    several = "points" in frames and frames["points"]["task"].nunique() > 1
    tables = {
        name: _shown(TABLES[name], _worth_showing(name, frame, benchmarked, several))
        for name, frame in frames.items()
    }
    sizes = {name: [0, *accumulate(map(_size, own.rows))] for name, own in tables.items()}
    for done, name in enumerate(sorted(tables, key=lambda n: (n != "points", sizes[n][-1]))):
        own = max(0.0, room) / (2 if name == "points" else len(tables) - done)
        fitting = [size for size in sizes[name] if size <= own]
        del tables[name].rows[len(fitting) - 1 :]
        room -= fitting[-1]
    return list(tables.values())


def _size(cells: Iterable[str]) -> int:
    return _ROW_MARKUP + sum(_CELL_MARKUP + len(escape(cell).encode()) for cell in cells)


def _worth_showing(
    name: str, frame: pd.DataFrame, benchmarked: Collection[str], several_tasks: bool
) -> pd.DataFrame:
    """Without what restates another table, or gives a model to deploy a second interval."""
    if name in _RESTATED or (name == OVERALL and not several_tasks):
        return frame[:0]
    if {"by", "level"} <= set(frame):  # One level is the whole.
        frame = frame[frame.groupby("by")["level"].transform("nunique") > 1]
    if name == "savings" and not frame["task"].isin(benchmarked).any():
        frame = frame.drop(columns=frame.filter(like="utility_lost").columns)
    if TABLES[name].section == "tables" and "task" in frame and _JUDGEMENTS & set(frame):
        judged = [set(task.split(" + ")) <= {*benchmarked} for task in frame["task"]]
        frame = frame[frame["task"].isin(benchmarked) | pd.Series(judged, frame.index, bool)]
    return frame


def _shown(table: Table, frame: pd.DataFrame) -> ShownTable:
    """Columns that are empty throughout are dropped, and so are the parts of a cost."""
    if not (rows := table.shown(rows_of(frame[:MOST_ROWS]))):
        return ShownTable(table)
    layout = table.layout(list(frame))
    naming = [name for name in _NAMING if name in layout]
    if len(naming) > 1 and "task" in naming and frame["task"].nunique() == 1:
        naming.remove("task")
        del layout["task"]
    parts = {f"{c}_{part}" for c, ends in layout.items() if ends for part in ("adapt", "infer")}
    columns = {
        name: [joined_cell(name, *(_text(row.get(c)) for c in (name, *ends))) for row in rows]
        for name, ends in layout.items()
        if name not in (*parts, *naming)
    }
    kept = [name for name, cells in columns.items() if any(cells)]
    header = list(map(table.heading, kept))
    meanings: dict[str, list[str]] = {}
    for name, heading in zip(kept, header, strict=True):
        if column := table.column(next(iter(layout[name]), name)):
            meanings.setdefault(column.meaning, []).append(heading)
    names = [name in frame and frame[name].dtype.kind not in "if" for name in kept]
    cells = [columns[name] for name in kept]
    if naming:
        header, names = [_naming_heading(naming), *header], [True, *names]
        cells.insert(0, [_row_name(row, naming) for row in rows])
    length = len(frame) if len(frame) > MOST_ROWS else len(rows)
    legend = {", ".join(headings): meaning for meaning, headings in meanings.items()}
    return ShownTable(
        table, header, names, list(map(list, zip(*cells, strict=True))), length, legend
    )


def _naming_heading(naming: Sequence[str]) -> str:
    last = {"method_b": "first method against second"}.get(naming[-1], naming[-1])
    places = [name for name in naming[:-1] if name in ("gate", "task")]
    return ", ".join([*places, last]).capitalize()


def _row_name(row: Row, naming: Sequence[str]) -> str:
    own = {name: _text(row[name]) for name in naming}
    if config := own.pop("config", ""):
        own["method"] = config_name(own["method"], config) if "method" in own else config
    if "method_b" in own:
        own["method_a"] += f" against {own.pop('method_b')}"
    return ": ".join(filter(None, own.values()))


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return amount(cell) if type(cell) in (int, float) else "" if cell is None else str(cell)
