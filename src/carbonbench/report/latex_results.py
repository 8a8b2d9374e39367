"""`results.tex`: methods by tasks, with the best in bold and ties marked."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from carbonbench.analysis.wording import percent, utility_name
from carbonbench.report.latex_cells import (
    GUTTER,
    PAGE_LINES,
    PAGE_WIDTH,
    TexCell,
    line_of,
    spanning,
    stacked,
    tabular,
    wrapped,
)

if TYPE_CHECKING:
    from carbonbench.analysis.tables.rows import Row

_METHOD, _MEAN, _INTERVAL, _DIGIT = 10.0, 3.3, 4.75, 0.5  # widths
_APART = 0.3
_TIE = r"$^\dagger$"


def results_tabulars(rows: Sequence["Row"]) -> Iterator[str]:
    """Tasks that are too many for a line go on below, with each interval under its mean."""
    found = {(row["task"], row["method"]): row for row in rows}
    measures = {row["task"]: utility_name(row["measure"]) for row in rows}
    references = {row["method"]: row["standing"] == "reference" for row in rows}
    names = {
        method: wrapped(method + " (reference)" * references[method], _METHOD)
        for method in sorted(references, key=references.__getitem__)
    }
    corner, tasks = wrapped("Method", _METHOD), list(measures)
    room = PAGE_WIDTH - max(cell.width for cell in (corner, *names.values()))
    beside = len(tasks) * (GUTTER + _MEAN + _INTERVAL + 2 * _DIGIT) <= room
    cells = {place: _cell(row, beside) for place, row in found.items()}
    widest = max(cell.width for cell in cells.values())
    blocks = 1 if beside else math.ceil(len(tasks) / (room // (GUTTER + widest)))
    count = math.ceil(len(tasks) / blocks)
    width = min(room / count - GUTTER, _METHOD)
    mixed = len(set(measures.values())) > 1
    least = PAGE_WIDTH - room + count * (GUTTER + widest)
    note = spanning(_note(rows, mixed, len(found) < len(tasks) * len(names)), count + 1, least)
    body, used = list[str](), 0.0
    for start in range(0, len(tasks), count):
        own = tasks[start : start + count]
        titles = (f"{task} ({measures[task]})" if mixed else task for task in own)
        heading = [corner, *(wrapped(title, width, "b", "c") for title in titles)]
        lines = [
            [name, *(cells.get((task, method), TexCell("--", _DIGIT)) for task in own)]
            for method, name in names.items()
            if any((task, method) in cells for task in own)
        ]
        heights = [max(cell.lines for cell in line) + _APART * (not beside) for line in lines]
        # A block starts a new page sooner than be cut, unless it is longer than one.
        for place, (line, height) in enumerate(zip(lines, heights, strict=True)):
            coming = height if place else 2 + sum(heights)
            if body and used + coming > PAGE_LINES:
                yield tabular("l" + "c" * count, [*body, r"\bottomrule"])
                body, used = [], 0
            if not (place and body):
                body += [r"\midrule" if body else r"\toprule", line_of(heading), r"\midrule"]
                used += 1 + max(cell.lines for cell in heading)
            elif not beside:  # or an interval would seem to belong to the mean under it
                body.append(f"\\addlinespace[{_APART}em]")
            body.append(line_of(line))
            used += height
    yield tabular("l" + "c" * count, [*body, r"\bottomrule", r"\addlinespace", line_of([note])])


def _cell(row: "Row", beside: bool) -> TexCell:
    mean = f"{row['utility']:.3f}"
    mean = f"\\textbf{{{mean}}}" if row["standing"] == "best" else mean
    # The mark takes no room, so that the digits stay in line.
    mean += f"\\rlap{{{_TIE}}}" * (row["standing"] == "tied")
    ends = [f"{row[end]:.3f}" for end in ("utility_lo", "utility_hi")]
    ends = ends if beside else [end.removeprefix("0") for end in ends]
    interval = f"{{\\scriptsize [{', '.join(ends)}]}}"
    width = _INTERVAL + _DIGIT * sum(end[0] != "." for end in ends)
    if beside:
        return TexCell(f"\\makebox[{_MEAN}em][l]{{{mean}}}{interval}", _MEAN + width)
    return stacked([TexCell(mean, _MEAN), TexCell(interval, width)], "t", "c")


def _note(rows: Sequence["Row"], mixed: bool, has_gaps: bool) -> str:
    measure = "utility" if mixed else utility_name(rows[0]["measure"])
    chosen = " of each method's best config" * any(row["configs"] > 1 for row in rows)
    kinds = {row["guarantee"] for row in rows} - {"finite_sample"}
    confidence = " ".join([*sorted(kinds), percent(rows[0]["confidence"])])
    tied = " \u2020: not shown to be worse than the best, by a corrected paired test."
    return (
        f"Mean {measure}{chosen}, with {confidence} intervals over episodes"
        + " that allow for that choice" * bool(chosen)
        + ". Bold: the best."
        + tied * any(row["standing"] == "tied" for row in rows)
        + " \u2013: no result." * has_gaps
    )
