"""Prints a finished study's leaderboard."""

import re
import sys
from collections.abc import Collection
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from carbonbench.analysis.wording import energy_sentence

_GAP = 3  # that a further column adds, in padding and its rule


def print_leaderboard(folder: Path, leaving_out: Collection[str] = ()) -> None:
    """`leaving_out` are tasks."""
    from carbonbench.analysis.summary import Summary

    summary, console = Summary.read(folder), Console(highlight=False)
    for index, board in enumerate(summary.boards):
        if board.task in leaving_out:
            continue
        console.print()
        console.print(Text.assemble(_plain(board.task, "bold"), _plain(f" ({board.description})")))
        if not board.rows:
            console.print(_plain(board.headline))
            continue
        _print_ranking(console, board.header, board.rows)
        console.print(_plain(board.caption, "dim"))
        for sentence in board.by_utility:
            console.print(_plain(sentence))
        # The first board is the only task or the mixture of all; the page has the others' answers.
        for answer in board.answers[:1] if index == 0 else ():
            console.print()
            console.print(_plain(answer.heading, "bold"))
            for sentence in answer.sentences:
                console.print(_plain(sentence))
    for board in summary.gates:
        console.print()
        title = _plain(f"Gate {board.task}", "bold")
        console.print(Text.assemble(title, _plain(f" ({board.description})")))
        table = _table(board.header, board.rows)
        for heading, column in zip(board.header, table.columns, strict=True):
            column.no_wrap = heading == "Gap"
        console.print(table)
        console.print(_plain(board.caption, "dim"))
        for sentence in (board.headline, *board.notes):
            console.print(_plain(sentence))
    console.print()
    if summary.energy_source:
        console.print(_plain(energy_sentence(summary.energy_source)))
    for caution in summary.cautions:
        console.print(Text.assemble(("Note: ", "yellow"), _plain(caution)))


def _print_ranking(console: Console, header: list[str], rows: list[list[str]]) -> None:
    """The configs, in the last column, go below if they would be cut within a word beside it."""
    others = _ranking(header[:-1], [row[:-1] for row in rows], len(header) - 1)
    longest = max((len(word) for row in rows for word in row[-1].split()), default=0)
    if console.measure(others).maximum + _GAP + longest <= console.width:
        console.print(_ranking(header, rows, len(header) - 1))
    else:
        configs = _table([header[1], header[-1]], [[row[1], row[-1]] for row in rows])
        console.print(others, "", configs)


def _ranking(header: list[str], rows: list[list[str]], configs_at: int) -> Table:
    table = _table(header, rows)
    for index, column in enumerate(table.columns):
        column.no_wrap = index in (0, 2)
        if 3 <= index < configs_at:
            column.justify, column.max_width = "right", 9
    return table


def _table(header: list[str], rows: list[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in header:
        table.add_column(_plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    return table


def _plain(text: str, style: str = "") -> Text:
    """Neither markup nor control codes in a user's names reach the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).encode(encoding, "replace").decode(encoding)
    return Text(text, style)
