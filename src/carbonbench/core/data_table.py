"""A user's table of any format, whose cells are read as text, names, lists or numbers."""

import ast
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeVar

from carbonbench.core.errors import Report, UserError, fail, listed
from carbonbench.core.text import comparable

LIMIT_MB = 1000
MAX_CELL_CHARACTERS = 100_000
# What copying from web pages leaves behind. The joiners are not among them: they change a word.
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_WHOLE = re.compile(r"([-+]?\d+)(?:[.,]00?)?|")
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?\s?%?", re.IGNORECASE)
_PLAIN = "Write each as a bare number with a decimal point, and no unit or thousands separator."
_MOST_FAULTS = 10
T = TypeVar("T")
Declared = Literal["class", "image", "audio"]


@dataclass(frozen=True)
class DataTable:
    """Cells keep the types that the format gave them. Every row is as wide as the header."""

    path: Path
    header: list[str]
    rows: Sequence[Sequence[Any]]
    lines: Sequence[int]  # where each row starts in a text file, or else its number
    unit: str = "line"
    delimiter: str = ""
    # Whether people type its header, which they may leave out.
    is_typed: bool = False
    # The columns of labels, where the format tells. Such a file also holds unlabelled rows.
    annotations: Sequence[str] = ()
    report: Report = fail
    # By line, why a row could not be read. Its cells hold what there was.
    faults: Mapping[int, UserError] = field(default_factory=dict)
    arrow: Any = None  # the same rows as a `pyarrow.Table`, where the file was Parquet
    # By column, what the file itself says that it holds. A blank class is an unlabelled row.
    declared: Mapping[int, Declared] = field(default_factory=dict)

    def tidied(self, report: Report = fail) -> "DataTable":
        """Without blank rows, and without faulty ones, which are reported. Text is trimmed."""
        for fault in islice(dict.fromkeys(self.faults.values()), _MOST_FAULTS):
            report(fault)
        kept = [
            at
            for at, (line, row) in enumerate(zip(self.lines, self.rows, strict=True))
            if line not in self.faults and not all(map(is_blank, row))
        ]
        table = replace(self, report=report, faults={}, arrow=None).only(kept)
        if not self.delimiter:
            return table
        rows = [[_one_break(c) if "\r" in c else c.strip() for c in row] for row in table.rows]
        return replace(table, rows=rows)

    @property
    def is_from_doccano(self) -> bool:
        return {"id", "Comments"} <= {*self.header}

    def place(self, row: int) -> str:
        line = self.lines[row]
        return f"{self.path}:{line}" if self.unit == "line" else f"{self.path}, {self.unit} {line}"

    def called(self, *names: str) -> list[int]:
        wanted = set(map(column_name, names))
        return [index for index, cell in enumerate(self.header) if column_name(cell) in wanted]

    def declared_as(self, *kinds: Declared) -> list[int]:
        return [column for column, kind in self.declared.items() if kind in kinds]

    def cells(self, column: int) -> list[Any]:
        return [row[column] for row in self.rows]

    def first(self, column: int) -> Any:
        return next((row[column] for row in self.rows if row[column] not in (None, "")), "")

    def only(self, rows: Sequence[int]) -> "DataTable":
        lines = [self.lines[row] for row in rows]
        arrow = self.arrow and (self.arrow.take(rows) if rows else self.arrow[:0])
        return replace(self, rows=[self.rows[row] for row in rows], lines=lines, arrow=arrow)

    def refuse(self, rows: Sequence[int], cause: str, fix: str) -> None:
        """Raises if there are any such rows. `cause` lacks its place and its full stop."""
        if rows:
            raise self._fault(rows, cause, fix)

    def object_to(self, rows: Sequence[int], cause: str, fix: str) -> None:
        """As `refuse`, where reading can go on to find the file's other problems."""
        if rows:
            self.report(self._fault(rows, cause, fix))

    def _fault(self, rows: Sequence[int], cause: str, fix: str) -> UserError:
        where = f"{self.unit} {listed((self.lines[row] for row in rows), 10)}"
        return UserError(f"{cause} on {where}.", fix, self.place(rows[0]))

    def texts(self, column: int, role: str, may_be_blank: bool = False) -> list[str]:
        cells, what = self.cells(column), f"The {role} column '{self.header[column]}'"
        nested = [row for row, cell in enumerate(cells) if isinstance(cell, list | dict | bytes)]
        self.object_to(nested, f"{what} holds more than one value", "Give each row one value.")
        texts = list(map(text_of, cells))
        self.object_to(
            [row for row, text in enumerate(texts) if len(text) > MAX_CELL_CHARACTERS],
            f"{what} is over the limit of {MAX_CELL_CHARACTERS:,} characters",
            "Shorten the text.",
        )
        blank = [] if may_be_blank else [row for row, text in enumerate(texts) if not text]
        self.object_to(blank, f"{what} is blank", "Fill it in, or remove the row.")
        return texts

    def names(self, column: int, role: str, may_be_blank: bool = False) -> list[str]:
        texts = self.texts(column, role, may_be_blank)
        tidy = {text: " ".join(text.translate(_INVISIBLE).split()) or text for text in set(texts)}
        # pandas writes 1.0 for 1 once a column has had a gap. Beside 1.1, it is a code.
        if all(map(_WHOLE.fullmatch, tidy.values())):
            tidy = {text: _WHOLE.sub(r"\1", name) for text, name in tidy.items()}
        names = [tidy[text] for text in texts]
        for twins in near_twins(names)[:10] if role != "group" else []:
            first, second = map(names.index, twins)
            where = f"on {self.unit} {self.lines[first]}"
            self.report(twins_error(role, twins, where, self.place(second)))
        return names

    def is_numeric(self, column: int) -> bool:
        """By most of the first cells, so that a stray word is refused, and not ignored."""
        sample = [row[column] for row in self.rows[:200] if text_of(row[column])]
        return 2 * sum(map(is_number, sample)) > len(sample)

    def numbers(self, columns: list[int], role: str) -> list[list[float]]:
        """Each column as finite floats. The whole file shows whether a comma marks decimals."""
        # Where semicolons part the cells, 1.250 may be 1250.
        if self.delimiter != ";":
            with suppress(ValueError, TypeError, OverflowError):
                found = [[float(cell) + 0.0 for cell in self.cells(column)] for column in columns]
                if all(math.isfinite(sum(values)) for values in found):
                    return found
        return self._written_numbers(columns, role)

    def _written_numbers(self, columns: list[int], role: str) -> list[list[float]]:
        import numpy as np
        import pandas as pd

        from carbonbench.core.numbers import Written

        texts = replace(self, report=fail).texts  # Or a blank would also be named as no number.
        written = [Written(pd.Series(texts(column, role), dtype="str")) for column in columns]
        in_file = set().union(*(cells.marks for cells in written))

        def refuse(column: int, mask: Any, fault: str) -> None:
            if rows := np.flatnonzero(mask).tolist():
                value = text_of(self.rows[rows[0]][column])
                cause = f"The {role} column '{self.header[column]}' holds {value!r:.40}, {fault},"
                self.refuse(rows, cause, _PLAIN)

        found = []
        for column, cells in zip(columns, written, strict=True):
            refuse(column, ~(cells.point | cells.comma), "which is not a number")
            marks = cells.marks or in_file
            unsure = cells.unsure(marks, self.delimiter)
            refuse(column, unsure, "whose mark could be for decimals or thousands")
            values = cells.values(marks)
            refuse(column, ~np.isfinite(values), "which is not finite")
            found.append((values + 0.0).tolist())
        return found


def in_blocks(items: Iterable[T], size: int | None) -> Iterator[list[T]]:
    """There is always a first, which has them all if there is no `size`."""
    waiting = iter(items)
    yield list(islice(waiting, size))
    yield from iter(lambda: list(islice(waiting, size)), [])


def column_name(cell: str) -> str:
    """A header as it is matched: `Ticket Text` is `ticket_text`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", cell).strip().casefold())


def text_of(cell: Any) -> str:
    """As a CSV file would spell it: a spreadsheet's 3.0 is 3."""
    if isinstance(cell, str):
        if not cell.isascii():
            # Word processors and web pages leave no-break spaces where people typed plain ones.
            cell = unicodedata.normalize("NFC", cell).replace("\u00a0", " ")
            # JSON can spell half an emoji, which no file can hold.
            cell = cell.encode(errors="replace").decode()
        return _one_break(cell)
    if cell is None or cell != cell:
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _one_break(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell != cell


def is_number(cell: Any) -> bool:
    return bool(_NUMBER.fullmatch(text_of(cell)))


def as_list(cell: Any) -> list[Any] | None:
    """A list, also as JSON, Python or NumPy print one into a CSV file."""
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
        if all(map(is_number, words := cell[1:-1].replace(",", " ").split())):
            return words
        # NumPy leaves the commas out, and Python would join such strings into one.
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            cell = ast.literal_eval(re.sub(r"""(?<=\S['"])\s+(?=['"]\S)""", ", ", cell))
    return cell if isinstance(cell, list) else None


def near_twins(names: Sequence[str]) -> list[tuple[str, str]]:
    first: dict[str, str] = {}
    plain = {name: comparable(name).removesuffix(".") for name in dict.fromkeys(names)}
    pairs = ((first.setdefault(key, name), name) for name, key in plain.items())
    return [(other, name) for other, name in pairs if other != name]


def twins_error(role: str, twins: tuple[str, str], where: str, place: object) -> UserError:
    how = "case or Unicode form" if len(set(map(comparable, twins))) == 1 else "a full stop"
    return UserError(
        f"The {role} '{twins[1]}' differs only in {how} from '{twins[0]}' {where}.",
        "Spell them alike if they are one, and tell them apart if they are two.",
        place,
    )


def refuse_if_it_unpacks_larger(path: Path | str, size: int) -> None:
    if size > LIMIT_MB * 1e6:
        cause = f"The file unpacks to {size / 1e6:,.0f} MB, over the limit of {LIMIT_MB:,} MB."
        raise UserError(cause, "Use a smaller file.", path)
