"""Printing in which users' text stays text."""

import json
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table

from carbonbench.core.text import printable


def plain_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 140
    return console


def say(text: str, style: str | None = None, wrap: bool = False) -> None:
    """Without `wrap` the terminal breaks the lines, so that a copy of them has no breaks."""
    plain_console().print(printable(text), style=style, soft_wrap=not wrap)


def print_table(
    header: Iterable[str], rows: Iterable[Iterable[object]], whole_names: bool = False
) -> None:
    """Nothing without rows. With `whole_names`, the first column is never wrapped."""
    names = list(map(printable, header))
    table = Table(box=None, pad_edge=False, show_header=any(names))
    for at, name in enumerate(names):
        table.add_column(name, overflow="fold", no_wrap=whole_names and not at)
    for row in rows:
        table.add_row(*map(printable, row))
    if table.row_count:
        plain_console().print(table)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {printable(warning)}")
