"""A table of any length whose rows are to be predicted, and each row's input."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from carbonbench.core.data_table import (
    MAX_CELL_CHARACTERS,
    DataTable,
    as_list,
    in_blocks,
    is_blank,
    text_of,
)
from carbonbench.core.errors import UserError, counted, listed, suggest
from carbonbench.core.files import user_path
from carbonbench.core.inputs import Modality
from carbonbench.core.media import SUFFIXES
from carbonbench.data.own import columns
from carbonbench.data.own.formats import WORKBOOKS, read_blocks
from carbonbench.data.own.hub import is_on_hub
from carbonbench.data.own.layouts import layout_of
from carbonbench.data.own.media_cells import Finder, holds_media
from carbonbench.data.own.walking import files_under, suffix_of
from carbonbench.data.settings import Dataset

_BLOCK = 500
_MEND = "Mend the row."


class NewRows:
    """`dataset.input` names the input's columns. Without it, they are found by their names."""

    def __init__(self, dataset: Dataset, modality: Modality, width: int | None) -> None:
        self._dataset, self._modality, self._width = dataset, modality, width
        self._path = user_path(dataset.path)
        self.files = self._tables()
        blocks = self._blocks()
        first = next(blocks)
        self.header, self._columns = first.header, self._input_columns(first)
        self._is_vector = modality == "features" and len(self._columns) == 1 != width
        # This pass also finds a broken file before any work is spent on it.
        self.count = len(first.rows) + sum(len(block.rows) for block in blocks)

    def __iter__(self) -> Iterator[tuple[DataTable, list[Any]]]:
        """Blocks, and for each row its input, None if that is blank, or else a `UserError`."""
        for block in self._blocks():
            rows = [[row[column] for column in self._columns] for row in block.rows]
            has_numbers = self._modality == "features" and not self._is_vector
            numbers = self._numbers(rows, block.delimiter) if has_numbers else rows
            inputs: list[Any] = []
            faults = {**self._cut_texts(block), **block.faults}
            for at, (line, cells) in enumerate(zip(block.lines, rows, strict=True)):
                if line in faults or all(map(is_blank, cells)):
                    inputs.append(faults.get(line))
                    continue
                try:
                    inputs.append(self._input(cells, numbers[at]))
                except UserError as error:
                    inputs.append(UserError(error.cause, error.fix, self.place(block, at)))
            yield block, inputs

    def place(self, block: DataTable, row: int) -> str:
        """In a folder of images or clips, the file."""
        return block.place(row) if self.files else str(self._path / block.rows[row][0])

    def _cut_texts(self, block: DataTable) -> dict[int, UserError]:
        """Where the last column is mostly blank, an unquoted comma makes no row too wide. Such a
        row fills that column, and has a space after the comma where most rows have none."""
        rows, mark = dict(zip(block.lines, block.rows, strict=True)), block.delimiter
        if self._modality in ("text", "image_text") and mark in (",", ";"):
            after = [at + 1 for at in self._columns if at + 1 < len(block.header)]
            spaced = {n for n, row in rows.items() if any(row[at][:1] == " " for at in after)}
            filled = {n for n, row in rows.items() if row[-1].strip()}
            if 2 * max(len(spaced), len(filled)) <= len(rows):
                cause = f"The text seems to go on in the next column, after a {mark!r}."
                fix = "Put double quotes around it. If it does not, remove the space after that."
                return {n: UserError(cause, fix, f"{block.path}:{n}") for n in spaced & filled}
        return {}

    def _tables(self) -> list[Path]:
        """None for a folder of images or clips, which is read as a table of their paths."""
        path, dataset = self._path, self._dataset
        if path.is_dir() and self._modality in ("image", "audio") and self._media_files:
            return []
        if not (path.is_dir() or path.is_file() or is_on_hub(dataset.path)):
            cause = "This is a pipe or a device." if path.exists() else "There is no such file."
            raise UserError(cause, "Name a file that holds a table.", path)
        if not (tables := [table.path for table in layout_of(dataset).tables]):
            raise UserError("The folder holds no table.", "Name a file that holds one.", path)
        if tables[0].suffix.lower() not in WORKBOOKS:
            dataset.refuse(("sheet",), f"{tables[0]} is no workbook")
        return tables

    @cached_property
    def _media_files(self) -> list[str]:
        files = files_under(self._path)
        return ["/".join(f) for f in files if SUFFIXES.get(suffix_of(f[-1])) == self._modality]

    def _blocks(self) -> Iterator[DataTable]:
        if not self.files:
            for names in in_blocks(enumerate(self._media_files, 1), _BLOCK):
                rows, numbers = [[name] for _, name in names], [number for number, _ in names]
                yield DataTable(self._path, ["path"], rows, numbers, "file")
        expected, header = self._dataset.input or columns.expected_names(self._dataset), None
        for path in self.files:
            for block in read_blocks(path, expected, self._dataset.sheet, _BLOCK):
                if block.header != (header := header or block.header):
                    cause = f"Its columns are not those of {self.files[0]}."
                    raise UserError(cause, "Name one file at a time.", path)
                yield block

    def _input_columns(self, first: DataTable) -> list[int]:
        """That of the files comes first."""
        if not self.files:
            return [0]
        names = self._dataset.input
        if lacking := [name for name in names if "*" not in name and not first.called(name)]:
            fix = f"{suggest(lacking[0], filter(None, first.header))} Name it as in "
            fix += "`dataset: {path: ..., input: COLUMN}`."
            fix += " If the file has no header line, add one." * first.is_typed
            raise UserError(f"There is no column {listed(map(repr, lacking))}.", fix, first.path)
        found = columns.named_inputs(first, self._dataset) or columns.usual_inputs(
            first.tidied(lambda _: None), None, set(), None
        )
        if self._modality == "features" and len(found) not in (1, self._width):
            cause = f"The model takes {counted(self._width or 0, 'number')}, not {len(found)}."
            raise UserError(cause, "Name as many input columns, in its order.", first.path)
        if self._modality in ("text", "features"):
            return found
        return sorted(found, key=lambda column: not holds_media(first, column))

    def _input(self, cells: list[Any], numbers: Sequence[Any]) -> Any:
        if self._modality == "text":
            return _joined(cells)
        if self._modality != "features":
            file = self._file(cells[0])
            return (file, _joined(cells[1:])) if self._modality == "image_text" else file
        if self._is_vector:
            numbers = _floats(as_list(c.strip() if isinstance(c := cells[0], str) else c) or [])
            if len(numbers) != self._width or not all(map(math.isfinite, numbers)):
                raise UserError(f"The input is not a list of {self._width} numbers.", _MEND)
        for column, cell, number in zip(self._columns, cells, numbers, strict=False):
            if not math.isfinite(number):
                held = "is blank" if is_blank(cell) else f"holds {text_of(cell)!r:.40}"
                cause = f"The column '{self.header[column]}' {held}."
                raise UserError(cause, "Write a bare number with a decimal point.")
        return tuple(numbers)

    def _file(self, cell: Any) -> Path | bytes:
        held = cell.get("bytes") if isinstance(cell, dict) else cell
        if isinstance(held, bytes):
            return held
        found = self._finder.find(name) if (name := text_of(cell)) else []
        if len(found) != 1:
            cause = f"{name!r:.200} names {len(found) or 'no'} files under '{self._finder.root}'."
            raise UserError(cause, "Mend the path, or give the files' folder as `root: FOLDER`.")
        return found[0]

    @cached_property
    def _finder(self) -> Finder:
        beside = self._path if self._path.is_dir() else self.files[0].parent
        return Finder(user_path(self._dataset.root) if self._dataset.root else beside)

    def _numbers(self, rows: list[list[Any]], delimiter: str) -> Sequence[Sequence[float]]:
        """NaN where a cell is no number, or where its mark could be for decimals or thousands."""
        if self._marks is None:
            found = list(map(_floats, rows))
            if all(math.isfinite(sum(numbers)) for numbers in found):
                return found
        import numpy as np

        marks = self._marks or [set()] * len(self._columns)
        in_file, values = set[str]().union(*marks), np.empty((len(rows), len(marks)))
        for kind in {frozenset(own or in_file) for own in marks}:
            alike = [at for at, own in enumerate(marks) if (own or in_file) == kind]
            cells = _written([row[at] for row in rows for at in alike])
            values[:, alike] = cells.sure_values({*kind}, delimiter).reshape(-1, len(alike))
        return values.tolist()

    @cached_property
    def _marks(self) -> list[set[str]] | None:
        """Each column's decimal marks, which only the whole file shows. None if it has no doubt."""
        doubts = (
            block.delimiter == ";" or any("," in str(row[at]) for at in self._columns)
            for block in self._blocks()
            for row in block.rows
        )
        if not any(doubts):
            return None
        marks = [set[str]() for _ in self._columns]
        for block in self._blocks():
            rows = block.tidied(lambda _: None).rows
            cells = _written([row[column] for row in rows for column in self._columns])
            for mark, is_sure in cells.sure.items():
                for at in is_sure.to_numpy().reshape(-1, len(marks)).any(axis=0).nonzero()[0]:
                    marks[at].add(mark)
        return marks


def inputs_of(dataset: Dataset, modality: Modality, width: int | None) -> list[Any]:
    """Those of the rows that have a usable one."""
    found = (given for _, inputs in NewRows(dataset, modality, width) for given in inputs)
    return [given for given in found if not isinstance(given, UserError | None)]


def _joined(cells: list[Any]) -> str:
    if any(isinstance(cell, list | dict | bytes) for cell in cells):
        raise UserError("The input holds more than one value.", _MEND)
    texts = list(map(text_of, cells))
    if any(len(text) > MAX_CELL_CHARACTERS for text in texts):
        raise UserError(f"The input is over {MAX_CELL_CHARACTERS:,} characters.", "Shorten it.")
    return "\n".join(filter(None, texts))


def _floats(cells: Sequence[Any]) -> list[float]:
    with suppress(ValueError, TypeError, OverflowError):
        return [float(cell) + 0.0 for cell in cells]
    return [math.nan] * len(cells)


def _written(cells: list[Any]) -> Any:
    import pandas as pd

    from carbonbench.core.numbers import Written

    plain = (int(cell) if isinstance(cell, bool) else cell for cell in cells)
    return Written(pd.Series(list(map(text_of, plain)), dtype="str"))
