"""Prints a finished study's answer, as its page opens with it, and then its ranking."""

import re
import shlex
import sys
from collections.abc import Sequence
from operator import gt
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from carbonbench.analysis.wording import energy_sentence

if TYPE_CHECKING:
    from carbonbench.analysis.summary import Board, Overview

_MOST_CONFIGS, _MOST_LATER = 15, 5  # of the first task, and of each other
_GAP = 2  # between two columns
_UNBROKEN = re.compile(r"\S+(?: \[\S+, \S+\])?")


def print_leaderboard(folder: Path) -> None:
    from carbonbench.analysis.summary import Summary
    from carbonbench.analysis.views.advice import overviews_of

    summary, overviews = Summary.read(folder), overviews_of(folder)
    console = Console(highlight=False)
    for at, overview in enumerate(overviews):
        _print_overview(console, overview, is_first=not at)
    # The page has the other boards.
    benchmarked = {own.task for own in overviews if not own.for_new_rows}
    for board in [board for board in summary.boards if board.task in benchmarked][:1]:
        _print_budgets(console, board)
    for board in summary.gates:
        _print_title(console, f"Gate {board.task}", board.description)
        _say(console, board.headline)
        _print_table(console, board.header, board.rows)
        _say(console, *board.notes)
    if summary.gates:
        _say(console, *dict.fromkeys(board.caption for board in summary.gates), style="dim")
    console.print()
    if summary.energy_source:
        _say(console, energy_sentence(summary.energy_source))
    for caution in summary.cautions_beside(overviews):
        console.print(Text.assemble(("Note: ", "yellow"), _plain(caution)))
    if len(benchmarked) < len(overviews):
        command = shlex.join(["carbonbench", "recommend", str(folder)])
        console.print(_plain(f"To choose and export: {command}"), soft_wrap=True)


def _print_overview(console: Console, overview: "Overview", is_first: bool) -> None:
    most = _MOST_CONFIGS if is_first else _MOST_LATER
    _print_title(console, overview.task, overview.description)
    _say(console, overview.headline, style="bold")
    _say(console, *overview.sentences)
    if not overview.lines:
        return
    lines = [own for at, own in enumerate(overview.lines) if at < most or own.named]
    # Of the costs, only the first has room.
    kept = sorted({0, 1, 2, len(overview.header) - 1})
    rows = [[own.cells[at] for at in kept] for own in lines]
    _print_table(console, [overview.header[at] for at in kept], rows)
    more = len(overview.lines) - len(lines)
    caption = overview.caption * (is_first or overview.for_new_rows)
    if said := (caption + f" The report has {more:,} more." * bool(more)).strip():
        _say(console, said, style="dim")


def _print_budgets(console: Console, board: "Board") -> None:
    for answer in board.answers[:1]:
        _print_title(console, answer.heading, f"on {board.task}")
        _say(console, *answer.gist)
    if len(board.rows) > 1 and board.score:
        _print_title(console, f"The methods of {board.task}, ranked by {board.score}")
        _say(console, board.caption)
        _print_table(console, board.header[:3], [row[:3] for row in board.rows])


def _print_title(console: Console, title: str, about: str = "") -> None:
    console.print()
    console.print(Text.assemble(_plain(title, "bold"), _plain(f" ({about})" * bool(about))))


def _say(console: Console, *sentences: str, style: str = "") -> None:
    for sentence in sentences:
        console.print(_plain(sentence, style))


def _print_table(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Where it must wrap, each column keeps room for its longest word or interval."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(cell_len, cells)) for cells in columns]
    least = [max(map(cell_len, _UNBROKEN.findall(" ".join(own))), default=1) for own in columns]
    room = console.width - _GAP * (len(widths) - 1)
    if sum(widths) > room:  # Headings wrap first.
        widths = [
            max(word, 0, *map(cell_len, own[1:])) for word, own in zip(least, columns, strict=True)
        ]
    while sum(widths) > room and any(map(gt, widths, least)):
        widths[max(range(len(widths)), key=lambda at: widths[at] - least[at])] -= 1
    for heading, width in zip(header, widths, strict=True):
        table.add_column(_plain(heading), overflow="fold", max_width=width)
    for row in rows:
        table.add_row(*map(_plain, row))
    console.print()
    console.print(table)


def _plain(text: str, style: str = "") -> Text:
    """Neither markup nor control codes in a user's names reach the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).encode(encoding, "replace").decode(encoding)
    return Text(text, style)
