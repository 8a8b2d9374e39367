"""A table's column of images or clips: paths to find, or the files themselves."""

import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

from carbonbench.core.data_table import DataTable, column_name
from carbonbench.core.errors import UserError, listed
from carbonbench.core.files import user_path
from carbonbench.core.inputs import MediaKind
from carbonbench.core.media import SUFFIXES
from carbonbench.data.own.walking import Relative, files_under, suffix_of
from carbonbench.data.sources import Source


def holds_media(table: DataTable, column: int) -> MediaKind | None:
    """`image` or `audio`, if the column's first cells are such files."""
    if (kind := table.declared.get(column)) and kind != "class":
        return kind
    first = table.first(column)
    if isinstance(first, dict) and "bytes" in first:
        is_audio = SUFFIXES.get(suffix_of(first.get("path") or "")) == "audio"
        return "audio" if is_audio or "audio" in column_name(table.header[column]) else "image"
    cells = [row[column] for row in table.rows[:20] if row[column]]
    kinds = [SUFFIXES.get(suffix_of(c.strip())) if isinstance(c, str) else None for c in cells]
    return next(filter(None, kinds)) if 2 * sum(map(bool, kinds)) > len(kinds) else None


def sources_in(table: DataTable, column: int, root: str | None) -> tuple[MediaKind, list[Source]]:
    """The kind of the column's files, and where each row's is."""
    kind, cells = holds_media(table, column), table.cells(column)
    what = f"The input column '{table.header[column]}'"
    if kind and isinstance(table.first(column), dict):
        held = [_held(cell) for cell in cells]
        blank = [row for row, content in enumerate(held) if not content]
        table.refuse(blank, f"{what} lacks the file's bytes", "Embed each file, or list paths.")
        rows = zip(table.lines, held, strict=True)
        return kind, [Source(table.path, f"row {number}", content) for number, content in rows]
    finder = Finder(user_path(root) if root else table.path.parent)
    names = table.texts(column, "input")
    found = [finder.find(name) for name in names]
    if missing := [row for row, paths in enumerate(found) if not paths]:
        table.refuse(
            missing,
            f"{what} names a file that is not under '{finder.root}' ({names[missing[0]]!r:.200})",
            "Mend the path, or give the files' folder as in `dataset: {path: ..., root: FOLDER}`. "
            "Addresses are not downloaded.",
        )
    if unsure := [row for row, paths in enumerate(found) if len(paths) > 1]:
        cause = f"{what} could mean several files ({listed(found[unsure[0]], 2)})"
        table.refuse(unsure, cause, "Write each file's path from the table's folder.")
    kind = kind or SUFFIXES.get(suffix_of(found[0][0].name), "image")
    return kind, [Source(path) for [path] in found]


def _held(cell: Any) -> bytes | None:
    content = cell.get("bytes") if isinstance(cell, dict) else None
    return content if isinstance(content, bytes) else None


def path_steps(written: str) -> Relative:
    """A path as it is compared, so that lists from another system still fit."""
    steps = unicodedata.normalize("NFC", written).casefold().replace("\\", "/").split("/")
    return tuple(step for step in steps if step not in ("", "."))


class Finder:
    """Files are taken as written, or else by the end of their path, since lists outlive moves."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise UserError("There is no such folder.", "Mend `root`.", root)
        self.root = root

    def find(self, written: str) -> list[Path]:
        if len(written) > 250 * (1 + written.count("/")) or "\0" in written:
            return []
        for folder in (self.root, self.root / "images", Path()):
            if (path := folder / user_path(written.replace("\\", "/"))).is_file():
                return [path]
        steps = path_steps(written)
        whole, ends = self._index
        longest = next((steps[i:] for i in range(len(steps)) if steps[i:] in whole), None)
        return ends.get(steps) or (whole[longest] if longest else [])

    @cached_property
    def _index(self) -> tuple[dict[Relative, list[Path]], dict[Relative, list[Path]]]:
        whole, ends = defaultdict(list), defaultdict(list)
        for file in files_under(self.root):
            if suffix_of(file[-1]) in SUFFIXES:
                path, steps = self.root.joinpath(*file), path_steps("/".join(file))
                whole[steps].append(path)
                for start in range(len(steps)):
                    ends[steps[start:]].append(path)
                    ends[(*steps[start:-1], steps[-1].rpartition(".")[0])].append(path)
        return whole, ends
