"""Opens a table by its file's suffix."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from carbonbench.core.data_table import LIMIT_MB, DataTable, column_name, in_blocks
from carbonbench.core.delimited import delimited_blocks, with_rows
from carbonbench.core.errors import Report, UserError, fail
from carbonbench.core.text import TextFile, refuse_if_larger
from carbonbench.data.own.arrow_tables import parquet_blocks
from carbonbench.data.own.hugging_face import is_saved, saved_blocks
from carbonbench.data.own.json_tables import json_blocks
from carbonbench.data.own.tool_formats import is_fasttext, read_fasttext, read_rasa
from carbonbench.data.own.workbooks import workbook_blocks

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
JSON = (".json", ".jsonl", ".ndjson")
TABLES = (".csv", ".tsv", ".tab", *WORKBOOKS, *PARQUET, *JSON)
_ARCHIVES = (".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".7z", ".rar", ".zst")
# As in DomainNet's lists: a file, a space and its class's number.
_LISTED_FILE = re.compile(r"([^,;\t]+\.\w{3,4})[ \t]+(\d+)")


def read_table(
    path: Path, expected: Collection[str], sheet: str | None = None, report: Report = fail
) -> DataTable:
    """`expected` holds names that the header may have, by which it is told from a title."""
    return with_rows(next(read_blocks(path, expected, sheet, None, report)).tidied(report))


def read_blocks(
    path: Path,
    expected: Collection[str],
    sheet: str | None,
    size: int | None,
    report: Report = fail,
) -> Iterator[DataTable]:
    """The rows as they were written, `size` at a time or all in one. There is always a first."""
    if is_saved(path):
        return saved_blocks(path, size)
    suffix = path.suffix.lower()
    if suffix in _ARCHIVES:
        raise UserError("This is an archive.", "Unpack it, and name what it held.", path)
    if size is None:
        refuse_if_larger(path, LIMIT_MB)
    if suffix in WORKBOOKS:
        return workbook_blocks(path, set(map(column_name, expected)), sheet, size)
    if suffix in PARQUET:
        return parquet_blocks(path, size)
    if suffix in JSON:
        return json_blocks(TextFile(path), size)
    if suffix in (".yml", ".yaml"):
        return iter([read_rasa(path, report)])
    return _text_blocks(TextFile(path), expected, size)


def _text_blocks(
    file: TextFile, expected: Collection[str], size: int | None
) -> Iterator[DataTable]:
    with file.open() as text:
        start = text.read(20_000)
    if is_fasttext(start, file.path):
        for at, lines in enumerate(in_blocks(file, size)):
            table = read_fasttext("".join(lines), file.path)
            yield replace(table, lines=[at * (size or 0) + line for line in table.lines])
    elif _LISTED_FILE.fullmatch(start[:1000].strip().partition("\n")[0].strip()):
        for block in in_blocks(enumerate(map(str.strip, file), 1), size):
            rows = {n: [*line.rsplit(maxsplit=1), ""][:2] for n, line in block if line}
            yield DataTable(file.path, ["path", "label"], list(rows.values()), list(rows))
    else:
        yield from delimited_blocks(file, expected, size)
