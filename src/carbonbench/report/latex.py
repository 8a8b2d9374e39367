"""Tables and figures' captions as LaTeX, which compiles whatever their names hold."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from carbonbench.analysis.wording import amount, joined_cell, share

if TYPE_CHECKING:  # The figures' job needs no pandas.
    from carbonbench.analysis.tables.rows import Row
    from carbonbench.analysis.tables.table import Table

ROWS_A_PAGE = 40
_HEADING, _CONFIG = 13, 22  # letters on a line
_SCORES = {"auf": "AUF", "auf_log": "AUF (log)"}
_SIGNS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # At the start of a row, these would be read as part of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
# Beyond ASCII, what pdfLaTeX's default fonts have: these, and Latin letters with these accents.
_IN_THE_FONTS = "ßæÆøØœŒłŁ¡¿§°£€…\u00d7\u2013\u2014\u2018\u2019“”"
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0308\u030a\u030c\u0327", "`'^~=u\"rvc", strict=True)
)


def latex_text(table: "Table", rows: Sequence["Row"], costs: Mapping[str, str]) -> str:
    """`costs` has their titles, which say the unit and whether energy was measured.

    Long tables are cut into several, since a tabular fills one page.
    """
    layout = table.layout(table.header(rows))
    own = {column: (column, *ends) for column, ends in layout.items()}
    given = {name for name in layout if (column := table.column(name)) and column.given}
    shares = {name for name in layout.keys() - given if _are_shares(rows, own[name])}

    def cell(row: "Row", column: str) -> str:
        if column == "top_config" and len(row[column] or "") > _CONFIG:
            return _stacked(textwrap.wrap(row[column], _CONFIG, break_long_words=False), "t", "l")
        value, *ends = (_cell(row.get(c), column in shares) for c in own[column])
        text = joined_cell(column, value, *ends)
        text = text.replace("-", "--") if column == "rank" and ends else text
        return f"{{{text}}}" if text.startswith("[") else text

    first = rows[0] if rows else {}
    alignment = "".join("r" if type(first.get(c)) in (int, float) else "l" for c in layout)
    lines = [f"% {table.caption}. Needs \\usepackage{{booktabs}}."]
    for start in range(0, max(1, len(rows)), ROWS_A_PAGE):
        lines += [f"\\begin{{tabular}}{{{alignment}}}", r"\toprule"]
        lines += [" & ".join(_heading(column, costs) for column in layout) + r" \\"]
        for _, group in groupby(rows[start : start + ROWS_A_PAGE], lambda row: row.get("task")):
            lines.append(r"\midrule")
            for place, row in enumerate(group):
                cells = ("" if place and c == "task" else cell(row, c) for c in layout)
                lines.append(" & ".join(cells) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)


def latex_figures(captions: Mapping[str, Sequence[str]]) -> str:
    """A float for each file, with its sentences as the caption."""
    lines = ["% To copy from. Needs \\usepackage{graphicx}, and this folder in \\graphicspath."]
    for name, sentences in captions.items():
        caption = " ".join(f"{_cell(sentence).removesuffix('.')}." for sentence in sentences)
        lines += [r"\begin{figure}", f"\\includegraphics[width=\\linewidth]{{{name}}}"]
        lines += [f"\\caption{{{caption}}}", r"\end{figure}", ""]
    return "\n".join(lines)


def _heading(column: str, costs: Mapping[str, str]) -> str:
    """A cost's title is long, so it takes two lines."""
    if title := costs.get(column) or costs.get(column.removeprefix("top_")):
        lines = textwrap.wrap(title, max(_HEADING, len(title) // 2 + 4), break_long_words=False)
        return _stacked(lines, "b", "r")
    words = _SCORES.get(column, column.replace("_", " "))
    return _cell(words[:1].upper() + words[1:])


def _stacked(lines: Sequence[str], baseline: str, side: str) -> str:
    body = r" \\ ".join(map(_cell, lines))
    return f"\\begin{{tabular}}[{baseline}]{{@{{}}{side}@{{}}}}{body}\\end{{tabular}}"


def _are_shares(rows: Sequence["Row"], columns: Sequence[str]) -> bool:
    """Such a column reads best with as many decimals in every row."""
    values = (row.get(column) for row in rows for column in columns)
    sizes = (abs(value) for value in values if isinstance(value, float) and not math.isnan(value))
    return 0.1 <= max(sizes, default=0) <= 1


@lru_cache(maxsize=4096, typed=True)
def _cell(value: Any, is_share: bool = False) -> str:
    if isinstance(value, float):
        text = share(value) if is_share and abs(value) >= 0.01 else amount(value)
        text = text.replace("inf", r"\infty").replace(",", "{,}")
        digits, _, power = text.partition("e")
        text = f"{digits}\\times10^{{{power}}}" if power else text
        return "" if math.isnan(value) else f"${text}$"
    if value is None:
        return ""
    text = "".join(map(_letter, unicodedata.normalize("NFC", str(value))))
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
