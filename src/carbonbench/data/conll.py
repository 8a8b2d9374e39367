"""CoNLL files: a word and its tag on each line, and an empty line after each sentence."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from carbonbench.core.errors import UserError
from carbonbench.families.spans import PREFIXED, Tagged, stray_tags

_COMMENT = re.compile(r"#\s*([\w-]+)\s*(?:=|: )\s*(.*)")
# CoNLL-U gives a contraction a line above those of its words, and an elided word one too.
_NO_WORD = re.compile(r"\d+[-.]\d+")
_CONLLU_COLUMNS = 10
Lines = list[tuple[int, list[str]]]


class Sentence(NamedTuple):
    tagged: Tagged
    comments: dict[str, str]  # from lines such as `# intent = weather`
    line: int


def looks_tagged(text: str) -> bool:
    """Whether the first lines end in tags, whatever the file is called."""
    lines = [line.split() for line in text.splitlines() if not line.startswith("#")]
    # A table's row of tags is no word with its tag.
    ends = [cells[-1] for cells in lines if cells[1:] and "O" not in cells[1:-1]]
    tags = [end for end in ends if PREFIXED.fullmatch(end)]
    # Bare types, as Few-NERD has them, differ from a table's classes by the gaps between sentences.
    is_bare = len(set(ends)) > 1 and {*map(len, lines[:-1])} == {0, 2}
    return ({"O"} < set(tags) or is_bare) and 2 * len(tags) > sum(map(bool, lines))


def sentences(text: str, place: object, word: int = 0, tag: int = 0) -> list[Sentence]:
    """Columns count from 1. The word is in the first that holds no tag and is no counter.

    A `tag` of 0 finds the tags' column, and -1 takes the last, whatever it holds.
    """
    blocks = list(_blocks(text))
    if not blocks:
        raise UserError("The file holds no sentence.", "Write a word and its tag a line.", place)
    widths = Counter(len(cells) for _, lines in blocks for _, cells in lines)
    width = widths.most_common(1)[0][0]
    if width < (needed := max(2, word, tag)):
        cause = f"Most lines have {width} of the {needed} columns that are needed."
        raise UserError(cause, "Put a tab between a word and its tag.", place)
    whole = [cells for _, lines in blocks for _, cells in lines if len(cells) == width]
    first = int(width > 2 and all(cells[0].isdigit() for cells in whole))
    tag = tag or _tag_column(whole, range(first, width), place) + 1
    column = (tag if tag > 0 else width) - 1
    word = word or first + 1 + (first == column)
    strays, found = stray_tags({cells[column] for cells in whole}), []
    for comments, lines in blocks:
        for number, cells in lines:
            if len(cells) != width or not cells[column]:
                raise UserError(
                    f"The line has {sum(map(bool, cells))} columns, where the others have {width}.",
                    "Give each word a tag, which is O outside an entity.",
                    f"{place}:{number}",
                )
            if cells[column] in strays:
                cause = f"The tag '{cells[column]}' is not O, and has no prefix as the others do."
                raise UserError(
                    cause, "Mend it, or remove it if it is a header.", f"{place}:{number}"
                )
        columns = list(zip(*(cells for _, cells in lines), strict=True))
        tagged = Tagged.from_tags(columns[word - 1], columns[column])
        found.append(Sentence(tagged, comments, lines[0][0]))
    return found


def _tag_column(rows: list[list[str]], columns: range, place: object) -> int:
    """The last that mostly holds tags. Else the very last, if it can be one of bare types."""
    for column in reversed(columns):
        values = Counter(cells[column] for cells in rows)
        if 2 * sum(n for value, n in values.items() if PREFIXED.fullmatch(value)) > len(rows):
            return column
    if len(columns) > 2 and not any(cells[-1] == "O" for cells in rows):
        raise UserError(
            f"None of the {columns.stop} columns holds tags such as O and B-person.",
            "Give the number of the tags' column, counted from 1, as in "
            "`dataset: {path: ..., label: NUMBER}`.",
            place,
        )
    return columns[-1]


def _blocks(text: str) -> Iterator[tuple[dict[str, str], Lines]]:
    comments: dict[str, str] = {}
    lines: Lines = []
    for number, raw in enumerate([*io.StringIO(text, newline=None), ""], 1):
        line = raw.strip()
        cells = [cell.strip() for cell in line.split("\t")] if "\t" in line else line.split()
        if not line or line.startswith("-DOCSTART-"):
            if lines:
                yield comments, lines
                comments, lines = {}, []
        elif not lines and (comment := _COMMENT.fullmatch(line)):
            comments[comment[1].casefold()] = comment[2]
        elif len(cells) == _CONLLU_COLUMNS and _NO_WORD.fullmatch(cells[0]):
            continue
        # `#` is a word where a tag follows it.
        elif lines or line[0] != "#" or "\t" in line or PREFIXED.fullmatch(cells[-1]):
            lines.append((number, cells))
