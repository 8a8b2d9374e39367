"""Writes docs/tables.md from the tables' declarations. Run it with `make reference`."""

from collections.abc import Iterator
from pathlib import Path

from carbonbench.analysis.tables.registry import TABLES
from carbonbench.analysis.tables.table import CONFIG, GUARANTEE, METHOD, TASK, Column, Table
from carbonbench.analysis.wording import joined

PAGE = Path(__file__).parents[1] / "docs" / "tables.md"
_TYPES = {
    **{str: "text", int: "integer", float: "number", bool: "boolean"},
    **{dict: "JSON", object: "number or text"},
}
_COMMON = [TASK, METHOD, CONFIG, GUARANTEE]
_OPENING = """\
# The tables

<!-- Written by scripts/table_reference.py from the tables' declarations. -->

Each is in `tables/` as CSV and as [LaTeX](report.md#in-a-paper), and `Results.table(name)` gives it
as a DataFrame. [Statistics](statistics.md) defines the scores, intervals and guarantees.

{always} always exist, and the others when they have rows.
A column that no row has is left out, and an empty cell is unknown or does not apply. `<cost>`
stands for each cost's name, and columns that end in `lo` and `hi` are an interval's ends.

These columns mean the same wherever a table lists them without a meaning:
"""


def page() -> str:
    always = joined(f"`{name}`" for name, table in TABLES.items() if table.always)
    parts = [_OPENING.format(always=always), _listing(_COMMON)]
    tables = list(TABLES.values())
    for place, table in enumerate(tables):
        parts += _section(table, tables[:place])
    return "\n".join(parts)


def _section(table: Table, earlier: list[Table]) -> Iterator[str]:
    see = f" See {table.see}." if table.see else ""
    yield f"## `{table.name}`\n\n{table.caption}. One row for each {table.each}.{see}\n"
    if like := next((t for t in earlier if set(t.columns) <= set(table.columns)), None):
        shared, opening = list(like.columns), f"It has the columns of [`{like.name}`](#{like.name})"
    else:
        shared = [column for column in _COMMON if column in table.columns]
        opening = f"It has {', '.join(map(_names, shared))}" if shared else ""
    own = [column for column in table.columns if column not in shared]
    if opening:
        yield f"{opening}{', and:' if own else '.'}\n"
    if own:
        yield _listing(own)


def _listing(columns: list[Column]) -> str:
    rows = (f"| {_names(c)} | {_TYPES[c.type]} | {c.unit} | {c.meaning} |\n" for c in columns)
    return "| Column | Type | Unit | Meaning |\n| --- | --- | --- | --- |\n" + "".join(rows)


def _names(column: Column) -> str:
    return ", ".join(f"`{name}`" for name in column.names.split())


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
