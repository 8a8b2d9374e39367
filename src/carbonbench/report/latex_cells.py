"""Text as LaTeX that compiles whatever it holds, and how wide that is.

Widths are in ems of Computer Modern, and err on the wide side. So a table fits its page with no
package that measures or scales it.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

# At \footnotesize, the page of the class `article` at each of its sizes. Venues' pages are wider.
PAGE_WIDTH, PAGE_LINES = 38.0, 46
GUTTER = 0.8  # between two columns
_MOST_LINES = 12  # of one cell
_WIDTHS = {
    **dict.fromkeys("il.,:;'![]", 0.28),
    **dict.fromkeys("fjrstI()-_ ", 0.4),
    **dict.fromkeys("0123456789acegoz/$*\u2013", 0.5),
    **dict.fromkeys("bdhknpquvxy", 0.56),
    **dict.fromkeys("mw#%", 0.84),
}
_CAPITAL, _WIDEST, _CODE = 0.79, 1.2, 5.0
_SIGNS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "\u2020": r"$\dagger$",
    # At the start of a row, these would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
# Beyond ASCII, what pdfLaTeX's default fonts have: these, and Latin letters with these accents.
_IN_THE_FONTS = "ßæÆøØœŒłŁ¡¿§°£€…\u00d7\u2013\u2014\u2018\u2019“”"
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0308\u030a\u030c\u0327", "`'^~=u\"rvc", strict=True)
)


class TexCell(NamedTuple):
    latex: str
    width: float
    lines: int = 1


def tabular(alignment: str, body: Iterable[str]) -> str:
    size = f"\\footnotesize\\setlength{{\\tabcolsep}}{{{GUTTER / 2}em}}"
    start = f"{{\\noindent{size}\\begin{{tabular}}{{@{{}}{alignment}@{{}}}}"
    return "\n".join([start, *body, r"\end{tabular}}%"])


def file_of(caption: str, tabulars: Iterable[str]) -> str:
    """A page may end between two tabulars."""
    body = "\n\\par\\medskip\n".join(tabulars)
    return f"% {caption}. Needs \\usepackage{{booktabs}}.\n{body}\n"


def line_of(cells: Iterable[TexCell]) -> str:
    return " & ".join(cell.latex for cell in cells) + r" \\"


def spanning(text: str, columns: int, width: float = PAGE_WIDTH) -> TexCell:
    cell = wrapped(text, width)
    return cell._replace(latex=f"\\multicolumn{{{columns}}}{{@{{}}l@{{}}}}{{{cell.latex}}}")


@lru_cache(maxsize=4096)
def wrapped(text: str, width: float, baseline: str = "t", side: str = "l") -> TexCell:
    """Broken after spaces and the signs within names, and anywhere if that is not enough."""
    lines = [""]
    for piece in pieces_of(unicodedata.normalize("NFC", text)):
        for part in piece if width_of(piece.rstrip()) > width else [piece]:
            if lines[-1] and width_of((lines[-1] + part).rstrip()) > width:
                lines.append("")
            lines[-1] += part
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = ["…"]
    cells = [TexCell(escaped(line.strip()), width_of(line.strip())) for line in lines]
    return stacked(cells, baseline, side)


def stacked(lines: Sequence[TexCell], baseline: str, side: str) -> TexCell:
    if len(lines) == 1:
        return lines[0]
    body = r" \\ ".join(line.latex for line in lines)
    latex = f"\\begin{{tabular}}[{baseline}]{{@{{}}{side}@{{}}}}{body}\\end{{tabular}}"
    return TexCell(latex, max(line.width for line in lines), len(lines))


def pieces_of(text: str) -> list[str]:
    return re.split(r"(?<=[ _/:=,])(?![ \d])|(?<=[ :=])(?=\d)|(?<=\w\w-)(?=[A-Za-z])", text)


def width_of(text: str) -> float:
    return sum(map(_width, text))


@cache
def _width(letter: str) -> float:
    if letter in _WIDTHS:
        return _WIDTHS[letter]
    if "Umathchar" in _letter(letter):
        return _CODE
    return _CAPITAL if letter.isascii() and letter not in "MW" else _WIDEST


def escaped(text: str) -> str:
    text = "".join(map(_letter, unicodedata.normalize("NFC", text)))
    return re.sub("-(?=-)", "-{}", text)  # two hyphens would make a dash


def _letter(letter: str) -> str:
    if letter in _SIGNS:
        return _SIGNS[letter]
    if letter.isspace() or unicodedata.category(letter) in ("Cc", "Cs"):
        return " "
    if letter.isascii() or letter in _IN_THE_FONTS:
        return letter
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    # XeLaTeX and LuaLaTeX take any letter. pdfLaTeX would stop, so it prints the letter's code.
    return f"{{\\ifdefined\\Umathchar {letter}\\else U+{ord(letter):04X}\\fi}}"
