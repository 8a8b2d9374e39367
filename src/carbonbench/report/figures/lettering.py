"""The figures' font, and the size of text in inches, so that a layout needs no trial drawing."""

import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

from fontTools import subset
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.textpath import text_to_path

from carbonbench.analysis.wording import shortened

# Hinting makes a PNG's text a little wider than its outlines.
_SLACK = 1.04
_LONGEST = 1000
FONT = "DejaVu Sans"  # it comes with matplotlib


def write_small_font(letters: str, path: Path) -> None:
    """Every PDF cuts its font down to what it uses. From the whole font, that is most of its time.

    A ligature would have it cut a second time.
    """
    options = subset.Options(glyph_names=True, notdef_outline=True, name_IDs=["*"])
    options.layout_features = [name for name in options.layout_features if name != "liga"]
    options.drop_tables += ["FFTM", "MATH"]
    if not any(c.isalpha() or unicodedata.combining(c) for c in letters if not c.isascii()):
        # Plain letters need no shaping, whose tables are slow to cut. The old table kerns too.
        options.drop_tables += ["GSUB", "GPOS", "GDEF"]
        options.legacy_kern = True
    cutter = subset.Subsetter(options)
    cutter.populate(text=letters)
    with subset.load_font(findfont(FontProperties(family=FONT)), options) as font:
        cutter.subset(font)
        font.save(path)


def drawable(text: str, limit: int = _LONGEST) -> str:
    """A letter that no installed font has is spelled as its code, so that names stay apart."""
    return "".join(c if _font_of(c) else f"<U+{ord(c):04X}>" for c in shortened(text, limit))


def fonts_of(text: str) -> list[str]:
    return list(dict.fromkeys([FONT, *filter(None, map(_font_of, text.replace("\n", "")))]))


@lru_cache(maxsize=4096)
def _font_of(letter: str) -> str | None:
    return next((family for family in _families() if ord(letter) in _codes(family)), None)


@cache
def _families() -> list[str]:
    """Sans-serif ones first. The last-resort font has every letter, as a box."""
    plain = {f.name for f in fontManager.ttflist if (f.style, f.weight) == ("normal", 400)}
    others = (name for name in plain if not name.startswith("Last Resort"))
    return [FONT, *sorted(others, key=lambda name: ("Sans" not in name, name))]


@cache
def _codes(family: str) -> frozenset[int]:
    return frozenset(get_font(findfont(FontProperties(family=[family]))).get_charmap())


def width_of(text: str, size: float) -> float:
    widest = max(sum(_advance(letter) for letter in line) for line in text.split("\n"))
    return _SLACK * widest * size / 72


def height_of(text: str, size: float) -> float:
    return (text.count("\n") + 1) * 1.25 * size / 72 if text else 0.0


def pieces_of(text: str) -> list[str]:
    """Its words, and the parts of names such as `typos:shift.typos=0.1`."""
    return re.split(r"(?<=[ _/:=,])(?! )|(?<=\.)(?=[a-z])", drawable(text))


def wrapped(text: str, width: float, size: float, most_lines: int = 3) -> str:
    """Only what passes `most_lines` is lost, from the end."""
    lines = [""]
    for piece in pieces_of(text):
        too_long = width_of(piece.rstrip(), size) > width
        for part in piece if too_long else [piece]:
            if lines[-1] and width_of((lines[-1] + part).rstrip(), size) > width:
                lines.append("")
            lines[-1] += part
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [lines[most_lines - 1].rstrip()[:-2] + "…"]
    return "\n".join(line.strip() for line in lines)


@lru_cache(maxsize=4096)
def _advance(letter: str) -> float:
    """In units of the font's size. Between two others, so that a space has a width."""
    font = FontProperties(family=fonts_of(letter), size=1)
    inside, without = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{letter}|", "||")
    )
    return inside - without
