"""Tables and figures' captions as LaTeX. Each tabular fits a page, in width and in height."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, takewhile
from typing import TYPE_CHECKING, Any

from carbonbench.analysis.wording import amount, joined_cell, share
from carbonbench.report.latex_cells import (
    GUTTER,
    PAGE_LINES,
    PAGE_WIDTH,
    TexCell,
    escaped,
    file_of,
    line_of,
    pieces_of,
    spanning,
    tabular,
    width_of,
    wrapped,
)
from carbonbench.report.latex_results import results_tabulars

if TYPE_CHECKING:  # The figures' job needs no pandas.
    from carbonbench.analysis.tables.rows import Row
    from carbonbench.analysis.tables.table import Table

# These say what a run of rows is about, and so stand above it.
_GROUPS = (
    *("task", "backbone", "by", "level", "costs", "scope"),
    *("cost", "metric", "at", "limits", "guarantee"),
)
# The widths that text is wrapped to. The first at which the whole table fits is taken.
_TEXT_WIDTHS = (18.0, 14.0, 11.0, 9.0, 7.0)
_KEYS, _MOST_KEYS, _HEADING = 19.0, 3, 6.5


@dataclass(frozen=True)
class _Column:
    title: str
    values: list[TexCell] | list[str]  # numbers that are set already, or text

    def set_in(self, width: float) -> list[TexCell]:
        """The heading comes first."""
        cells = [wrapped(own, width) if isinstance(own, str) else own for own in self.values]
        word = max(width_of(piece.rstrip()) for piece in pieces_of(self.title))
        least = min(width, max(word, _HEADING))
        room = max([least, *(cell.width for cell in cells)])
        return [wrapped(self.title, room, "b", self.side), *cells]

    @property
    def side(self) -> str:
        return "r" if self.values and isinstance(self.values[0], TexCell) else "l"


def latex_text(table: "Table", rows: Sequence["Row"], costs: Mapping[str, str]) -> str:
    """`costs` has the axes' titles, which say the unit and whether energy was measured."""
    if table.name == "results":
        return file_of(table.caption, results_tabulars(rows))
    layout, rows = table.layout(table.header(rows)), table.shown(rows)
    if table.in_latex:
        layout = {c: ends for c, ends in layout.items() if c in (*table.in_latex.split(), *costs)}
    labels = [c for c in layout if (own := table.column(c)) and (own.type is str or own.given)]
    groups = [name for name in _GROUPS if name in labels]
    columns = {
        name: _column(table, name, ends, rows, costs)
        for name, ends in layout.items()
        if name not in groups
        if not rows or any(row.get(c) not in (None, "") for row in rows for c in (name, *ends))
    }
    leading = takewhile(lambda name: name in labels or name == "rank", columns)
    keys = [name for name in leading if name in labels][:_MOST_KEYS]
    titles = [_title(table, {name: row.get(name) for name in groups}) for row in rows]
    tabulars = (
        own
        for sides, cells in _parts(columns, keys)
        for own in _pages(sides, list(zip(*cells, strict=True)), titles, len(keys))
    )
    return file_of(table.caption, tabulars)


def latex_figures(captions: Mapping[str, Sequence[str]], narrow: Sequence[str] = ()) -> str:
    """A float for each file, with its sentences as the caption. The `narrow` keep their size."""
    lines = ["% To copy from. Needs \\usepackage{graphicx}, and this folder in \\graphicspath."]
    for name, sentences in captions.items():
        caption = " ".join(f"{escaped(sentence).removesuffix('.')}." for sentence in sentences)
        size = "" if name in narrow else r"[width=\linewidth]"
        lines += [r"\begin{figure}", r"\centering", f"\\includegraphics{size}{{{name}}}"]
        lines += [f"\\caption{{{caption}}}", r"\end{figure}", ""]
    return "\n".join(lines)


def _column(
    table: "Table", name: str, ends: Sequence[str], rows: Sequence["Row"], costs: Mapping[str, str]
) -> _Column:
    title = costs.get(name) or costs.get(name.removeprefix("top_")) or table.heading(name)
    declared = table.column(ends[0] if ends else name)
    assert declared
    if declared.type not in (int, float):
        return _Column(title, [_text(row.get(name)) for row in rows])
    cells = []
    for row, is_share in zip(rows, _are_shares(rows, (name, *ends)), strict=True):
        value, *bounds = (
            _number(row.get(c), is_share and not declared.given) for c in (name, *ends)
        )
        latex = joined_cell(name, value.latex, *(bound.latex for bound in bounds))
        latex = latex.replace("-", "--") if name == "rank" and ends else latex
        width = value.width + sum(bound.width + 0.8 for bound in bounds if bound.latex)
        cells.append(TexCell(f"{{{latex}}}" if latex.startswith("[") else latex, width))
    return _Column(title, cells)


def _title(table: "Table", values: "Row") -> str:
    given = ((name, _text(value)) for name, value in values.items())
    return "; ".join(f"{table.heading(name)}: {text}" for name, text in given if text)


def _parts(
    columns: dict[str, _Column], keys: list[str]
) -> Iterator[tuple[str, list[list[TexCell]]]]:
    """The columns in as many parts as fit a page's width, each of which starts with the keys."""

    def span(part: Sequence[list[TexCell]]) -> float:
        return sum(max(cell.width for cell in own) + GUTTER for own in part) - GUTTER

    for width in _TEXT_WIDTHS:
        if span(whole := [column.set_in(width) for column in columns.values()]) <= PAGE_WIDTH:
            yield "".join(column.side for column in columns.values()), whole
            return
    narrow = min(_TEXT_WIDTHS[1], _KEYS / max(len(keys), 1) - GUTTER)
    cells = {n: own.set_in(narrow if n in keys else _TEXT_WIDTHS[1]) for n, own in columns.items()}
    parts = [list(keys)]
    for name in (name for name in columns if name not in keys):
        if parts[-1] != keys and span([cells[own] for own in (*parts[-1], name)]) > PAGE_WIDTH:
            parts.append(list(keys))
        parts[-1].append(name)
    for part in parts:
        yield "".join(columns[name].side for name in part), [cells[name] for name in part]


def _pages(
    sides: str, lines: Sequence[Sequence[TexCell]], titles: Sequence[str], keys: int
) -> Iterator[str]:
    """The first line is the heading. A title stands above the first of its rows on each page."""
    start, above = [r"\toprule", line_of(lines[0])], max(cell.lines for cell in lines[0])
    body, used, last = list[str](), above, None
    for line, title in zip(lines[1:], titles, strict=True):
        if line[keys:] and not any(cell.latex for cell in line[keys:]):
            continue  # It has nothing in this part.
        height, header = max(cell.lines for cell in line), spanning(title, len(sides))
        if body and used + height + (1 + header.lines) * (title != last) > PAGE_LINES:
            yield tabular(sides, [*start, *body, r"\bottomrule"])
            body, used, last = [], above, None
        if title != last:
            body += [r"\midrule", *[line_of([header])] * bool(title)]
            used, last = used + 1 + header.lines, title
        body.append(line_of(line))
        used += height
    yield tabular(sides, [*start, *body, r"\bottomrule"])


def _are_shares(rows: Sequence["Row"], columns: Sequence[str]) -> Iterator[bool]:
    """For each row. Shares read best with as many decimals in all the rows of one score."""
    for _, run in groupby(rows, lambda row: row.get("metric")):
        values = [[row.get(column) for column in columns] for row in run]
        sizes = (
            abs(v) for own in values for v in own if isinstance(v, float) and not math.isnan(v)
        )
        yield from [0.1 <= max(sizes, default=0) <= 1] * len(values)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else amount(value)
    words = {"True": "yes", "False": "no", "None": ""}
    return value if isinstance(value, str) else words.get(str(value), str(value))


@lru_cache(maxsize=4096, typed=True)
def _number(value: Any, is_share: bool) -> TexCell:
    if not isinstance(value, float) or math.isnan(value):
        return wrapped(_text(value), PAGE_WIDTH)
    text = share(value) if is_share and abs(value) >= 0.01 else amount(value)
    width = width_of(text) + 0.4 * text.count("-") + 1.6 * ("e" in text)
    digits, _, power = text.replace("inf", r"\infty").replace(",", "{,}").partition("e")
    return TexCell(f"${digits}\\times10^{{{power}}}$" if power else f"${digits}$", width)
