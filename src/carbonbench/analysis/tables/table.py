"""A table's declaration, from which its files, its place on the page and its reference follow."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Literal

import numpy as np

from carbonbench.analysis.analysed import AnalysedLog
from carbonbench.analysis.tables.rows import Row, Tables
from carbonbench.analysis.tables.words import as_it_is, heading_of, in_words

Builder = Callable[[AnalysedLog], Iterable[Row]]
_PLACEHOLDER = re.compile(r"<\w+>")
# What a builder must give for each type, if the file is to be read back. Anything can be text.
_GIVEN_AS: dict[type, type | tuple[type, ...]] = {
    int: Integral,
    float: Real,
    bool: (bool, np.bool_),
    dict: str,
}


@dataclass(frozen=True)
class Column:
    """One column, or several that are alike."""

    # Parted by spaces. A part such as `<cost>` stands for any name. If the last two end in `lo`
    # and `hi` they are an interval, which a reader is shown in one cell with the value before it.
    names: str
    # str, int, float, bool, dict (given as JSON), or object: numbers if all are, else text.
    type: type
    meaning: str
    unit: str = ""
    given: bool = False  # a number that the user wrote, so it is not padded with zeros
    csv_only: bool = False


def interval(name: str, meaning: str, unit: str = "") -> Column:
    """The columns that `mean_columns` makes."""
    return Column(f"{name} {name}_lo {name}_hi", float, meaning, unit)


TASK = Column("task", str, "The task.")
METHOD = Column("method", str, "The method.")
CONFIG = Column("config", str, "The config's label.")
GUARANTEE = Column(
    "guarantee",
    str,
    "How far its intervals can be trusted: they are guaranteed (in the CSV: `finite_sample`), "
    "`approximate` or `exploratory`.",
)


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    caption: str
    each: str  # it has a row for each of these
    columns: Sequence[Column]  # the files have those that the rows have, in the rows' order
    build: Builder
    section: Literal["tables", "gates", "tracks", "ablations"] = "tables"  # of the page
    # The header with which it is written even with no rows, so that a script can count on it.
    always: str = ""
    # The `TABLES_VERSION` that corrected its rule, and a pattern of the columns that this changed.
    # `verify` does not hold older folders to those.
    corrected: tuple[int, str] | None = None
    see: str = ""  # a link to the manual's page on it
    reword: Callable[[Row], Row | None] = as_it_is  # a stored row for a reader. None hides it.
    in_latex: str = ""  # the columns that a paper gets beside the costs' axes. Default: all.

    def csv_path(self, folder: Path) -> Path:
        return folder / "tables" / f"{self.name}.csv"

    def latex_path(self, folder: Path) -> Path:
        return self.csv_path(folder).with_suffix(".tex")

    def paths(self, folder: Path) -> tuple[Path, Path]:
        return self.csv_path(folder), self.latex_path(folder)

    def rows(self, study: AnalysedLog) -> list[Row]:
        rows = list(self.build(study))
        for name in self.header(rows):
            if not (column := self.column(name)):
                raise TypeError(f"The table '{self.name}' does not declare the column '{name}'.")
            first = next((row[name] for row in rows if row.get(name) is not None), None)
            if first is not None and not isinstance(first, _GIVEN_AS.get(column.type, object)):
                raise TypeError(f"In '{self.name}', '{name}' is {first!r}, against its type.")
        return rows

    def header(self, rows: Iterable[Row]) -> list[str]:
        shapes = dict.fromkeys(tuple(row) for row in rows) or [self.always.split()]
        return list(dict.fromkeys(name for shape in shapes for name in shape))

    def column(self, name: str) -> Column | None:
        return self._declaration(name)[0]

    def heading(self, name: str) -> str:
        return heading_of(name)

    def shown(self, rows: Iterable[Row]) -> list[Row]:
        """For a reader. An empty cell is None or an empty text, and a number may become a dash."""
        return [in_words(own) for row in rows if (own := self.reword(row))]

    def layout(self, header: Sequence[str]) -> dict[str, Sequence[str]]:
        """The columns to show a reader, each with the two that share its cell as an interval.

        An interval with no value, such as a rank, gets a column that the file does not have.
        """
        shown: dict[str, Sequence[str]] = {}
        for name in header:
            column, names = self._declaration(name)
            ends = names[-2:]
            if column and column.csv_only:
                continue
            if [end[-2:] for end in ends] == ["lo", "hi"] and set(ends) <= set(header):
                shown[names[0] if len(names) > 2 else ends[0].removesuffix("_lo")] = ends
            else:
                shown.setdefault(name, ())
        return shown

    def _declaration(self, name: str) -> tuple[Column | None, list[str]]:
        """The one that spells out most of this name, and its names with any placeholder filled."""
        fitting = [
            (column, "".join(match.groups()))
            for column in self.columns
            for pattern in column.names.split()
            if (match := re.fullmatch(_PLACEHOLDER.sub("(.+)", pattern), name, re.DOTALL))
        ]
        column, part = min(fitting, key=lambda fit: len(fit[1]), default=(None, ""))
        patterns = column.names.split() if column else []
        return column, [_PLACEHOLDER.sub(lambda _: part, pattern) for pattern in patterns]


def among(build: Callable[[AnalysedLog], Tables], name: str) -> Builder:
    """The builder of one of several tables that are made together."""
    return lambda study: study.once(build)[name]
