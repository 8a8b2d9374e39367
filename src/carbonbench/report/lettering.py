"""The size of text in a figure, in inches, so that a layout needs no trial drawing."""

import re
from functools import lru_cache

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from carbonbench.report.wording import shortened

# Hinting makes a PNG's text a little wider than its outlines.
_SLACK = 1.04
_LONGEST = 1000


def width_of(text: str, size: float, bold: bool = False) -> float:
    widest = max(sum(_advance(letter, bold) for letter in line) for line in text.split("\n"))
    return _SLACK * widest * size / 72


def height_of(text: str, size: float) -> float:
    return (text.count("\n") + 1) * 1.25 * size / 72 if text else 0.0


def pieces_of(text: str) -> list[str]:
    """Its words, and the parts of names such as `typos:shift.typos=0.1`."""
    return re.split(r"(?<=[ _/:=,])(?! )|(?<=\.)(?=[a-z])", shortened(text, _LONGEST))


def wrapped(text: str, width: float, size: float, most_lines: int = 3, bold: bool = False) -> str:
    """Only what passes `most_lines` is lost, from the end."""
    lines = [""]
    for piece in pieces_of(text):
        too_long = width_of(piece.rstrip(), size, bold) > width
        for part in piece if too_long else [piece]:
            if lines[-1] and width_of((lines[-1] + part).rstrip(), size, bold) > width:
                lines.append("")
            lines[-1] += part
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [lines[most_lines - 1].rstrip()[:-2] + "…"]
    return "\n".join(line.strip() for line in lines)


@lru_cache(maxsize=4096)
def _advance(letter: str, bold: bool) -> float:
    """In units of the font's size. Between two others, so that a space has a width."""
    font = FontProperties(family="DejaVu Sans", size=1, weight="bold" if bold else "normal")
    inside, without = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{letter}|", "||")
    )
    return inside - without
