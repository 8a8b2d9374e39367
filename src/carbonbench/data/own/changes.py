"""What tells that a user's data has changed, at a fraction of the cost of loading it."""

from contextlib import suppress
from pathlib import Path

from carbonbench.core.cache import Memo
from carbonbench.core.data_table import LIMIT_MB
from carbonbench.core.files import user_path
from carbonbench.core.hashing import digest, file_sha256
from carbonbench.core.text import refuse_if_larger
from carbonbench.data.own.columns import expected_names
from carbonbench.data.own.formats import read_table
from carbonbench.data.own.layouts import layout_of
from carbonbench.data.own.media_cells import Finder, holds_media
from carbonbench.data.own.reading import is_conll
from carbonbench.data.own.walking import files_under
from carbonbench.data.settings import Dataset
from carbonbench.data.sources import signature


def data_signatures(dataset: Dataset) -> list[str]:
    with_columns, tables, files = layout_of(dataset, by_domain=True)
    found = [with_columns.model_dump_json()]
    found += _signatures([user_path(dataset.path).joinpath(*file) for file in files])
    if dataset.root:
        found += path_signatures(Finder(user_path(dataset.root)).root)
    for table in tables:
        content = _content(table.path)
        found += [content, table.part, table.domain]
        found += _signatures(_listed_files(table.path, content, dataset))
    return found


def _content(table: Path) -> str:
    if table.is_dir():
        return digest(path_signatures(table))
    refuse_if_larger(table, LIMIT_MB)
    return file_sha256(table)


def path_signatures(path: Path) -> list[str]:
    files = [path.joinpath(*file) for file in files_under(path)] if path.is_dir() else [path]
    return _signatures(files)


def _signatures(paths: list[Path]) -> list[str]:
    found = []
    for path in paths:
        # A broken link is named when it is read, if it ever is.
        with suppress(OSError):
            found.append(signature(path))
    return found


def _listed_files(path: Path, content: str, dataset: Dataset) -> list[Path]:
    """Most tables list none, which is remembered so that they need no parsing again."""
    memo = Memo("lists no files", content, dataset.sheet, expected_names(dataset))
    if memo.recall():
        return []
    if not (names := [] if is_conll(path) else _media_names(path, dataset)):
        memo.keep(True)
    finder = Finder(user_path(dataset.root) if dataset.root else path.parent)
    return [file for name in names for file in finder.find(name.strip())]


def _media_names(path: Path, dataset: Dataset) -> list[str]:
    table = read_table(path, expected_names(dataset), dataset.sheet, report=lambda _: None)
    columns = [column for column in range(len(table.header)) if holds_media(table, column)]
    return [cell for column in columns for cell in table.cells(column) if isinstance(cell, str)]
