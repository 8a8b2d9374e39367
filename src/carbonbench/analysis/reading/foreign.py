"""Reads a per-episode table from any tool: CSV, TSV, JSON Lines or Parquet."""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from carbonbench.analysis.reading.columns import (
    IF_NO_COST,
    LABELS,
    NOTED,
    PARTS,
    REQUIRED,
    UNUSED,
    may_be_cost,
    named_costs,
)
from carbonbench.analysis.reading.log import Log, cell_text
from carbonbench.core.delimited import LIMIT_MB, column_name, read_delimited
from carbonbench.core.errors import UserError
from carbonbench.core.numbers import Written
from carbonbench.core.text import read_text
from carbonbench.metering.costs import COSTS
from carbonbench.results.folder import read_frame
from carbonbench.stats.settings import Analysis

TRUTH_VALUES = {"True": "1", "TRUE": "1", "true": "1", "False": "0", "FALSE": "0", "false": "0"}


def read_log(path: Path, analysis: Analysis) -> Log:
    readers = {
        **dict.fromkeys((".csv", ".tsv", ".txt"), _read_delimited),
        **dict.fromkeys((".jsonl", ".ndjson", ".json"), _read_json_lines),
        **dict.fromkeys((".parquet", ".pq"), lambda file: Log(read_frame(file), file)),
    }
    if not path.is_file():
        raise UserError("There is no such file.", "Name a table with one row an episode.", path)
    if path.suffix.lower() not in readers:
        fix = "Save the log as .csv, .tsv, .jsonl or .parquet."
        raise UserError("This kind of file is not read.", fix, path)
    log = _with_known_names(readers[path.suffix.lower()](path), analysis)
    columns = list(log.frame.columns)
    costs = [column for column in columns if may_be_cost(column, columns, analysis)]
    sure = ["utility", *(c for c in costs if c in COSTS or c in named_costs(analysis))]
    maybe = ["n_queries", *NOTED, *costs, *(f"{cost}_{part}" for cost in costs for part in PARTS)]
    frame = log.frame.copy(deep=False)
    # Decimals, times, mixed types and nested values: as text, they are read or named like any cell.
    times = frame.select_dtypes(["datetime", "datetimetz", "timedelta"]).columns.intersection(sure)
    for column in (*frame.select_dtypes(["object", "category"], exclude="str"), *times):
        cells = frame[column].astype(object)
        frame[column] = cells.map(cell_text, na_action="ignore").astype("str")
    text = set(frame.select_dtypes(include="str"))
    for column in (text & set(LABELS)) - {"knobs"} if log.row_word == "line" else ():
        spellings = {typed: _label(typed, column) for typed in frame[column].dropna().unique()}
        frame[column] = frame[column].map(spellings)
    if "utility" in text:
        # As a CSV file spells what JSON and Parquet hold as booleans.
        frame["utility"] = frame["utility"].replace(TRUTH_VALUES)
    needed = [column for column in sure if column in text]
    optional = [column for column in maybe if column in text and column not in sure]
    return replace(log, frame=_with_numbers(replace(log, frame=frame), needed, optional))


def _with_numbers(log: Log, needed: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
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


def _label(typed: str, column: str) -> str:
    """One spelling of a name or an id, however it was typed. Episode 3.0 is episode 3."""
    tidy = " ".join(unicodedata.normalize("NFC", typed).split())
    is_id = column in ("episode", "repeat", "shard")
    return re.sub(r"^([0-9]+)[.,]0+$", r"\1", tidy) if is_id else tidy


def _with_known_names(log: Log, analysis: Analysis) -> Log:
    """`Method` is `method`. A column with no name, such as a saved index, is dropped."""
    costs = [*COSTS, *named_costs(analysis)]
    parts = [f"{cost}_{part}" for cost in costs for part in PARTS]
    known = {column_name(name): name for name in (*LABELS, *UNUSED, "utility", *costs, *parts)}
    names = [known.get(column_name(name), name.strip()) for name in log.frame.columns]
    named = [bool(name) and not name.startswith("Unnamed: ") for name in names]
    frame = log.frame.set_axis(names, axis=1).loc[:, named]
    for name, count in Counter(frame.columns).items():
        if count > 1:
            raise UserError(f"{count} columns are named '{name}'.", "Keep one of them.", log.path)
    return replace(log, frame=frame)


def _read_delimited(path: Path) -> Log:
    table = read_delimited(path, REQUIRED)
    frame = pd.DataFrame(table.rows, index=table.lines, dtype="str")
    return Log(frame.mask(frame == "").set_axis(table.header, axis=1), path, "line")


def _read_json_lines(path: Path) -> Log:
    records = {}
    for number, line in enumerate(io.StringIO(read_text(path, LIMIT_MB), newline=None), 1):
        try:
            if line.strip():
                records[number] = {**json.loads(line)}
        except (ValueError, TypeError, RecursionError):
            raise UserError(
                "The line is not a JSON object.",
                'Write one object a line, in no array, such as {"method": "a", "episode": 0, '
                '"utility": 0.8, "seconds": 2}.',
                f"{path}:{number}",
            ) from None
    if not records:
        raise UserError("The file is empty.", "Write one JSON object for each episode.", path)
    return Log(pd.DataFrame(list(records.values()), index=list(records)), path, "line")
