"""Opens a table by its file's suffix."""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from carbonbench.core.data_table import (
    LIMIT_MB,
    DataTable,
    column_name,
    refuse_if_it_unpacks_larger,
)
from carbonbench.core.delimited import parse_delimited
from carbonbench.core.errors import Report, UserError, fail
from carbonbench.core.text import read_text, refuse_if_larger
from carbonbench.data.own.json_tables import read_json
from carbonbench.data.own.tool_formats import is_fasttext, read_fasttext, read_rasa
from carbonbench.data.own.workbooks import read_workbook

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
    suffix = path.suffix.lower()
    if suffix in _ARCHIVES:
        raise UserError("This is an archive.", "Unpack it, and name what it held.", path)
    refuse_if_larger(path, LIMIT_MB)
    if suffix in WORKBOOKS:
        found = read_workbook(path, set(map(column_name, expected)), sheet)
    elif suffix in PARQUET:
        found = _read_parquet(path)
    elif suffix in JSON:
        found = read_json(path)
    elif suffix in (".yml", ".yaml"):
        found = read_rasa(path, report)
    else:
        found = _read_text_table(path, expected, report)
    if not found.rows:
        raise UserError("The table has no rows.", "Add the rows below its header.", path)
    return replace(found, report=report)


def _read_text_table(path: Path, expected: Collection[str], report: Report) -> DataTable:
    text = read_text(path, LIMIT_MB)
    if is_fasttext(text, path):
        return read_fasttext(text, path)
    if _LISTED_FILE.fullmatch(text[:1000].strip().partition("\n")[0].strip()):
        lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1)}
        rows = {n: [*line.rsplit(maxsplit=1), ""][:2] for n, line in lines.items() if line}
        return DataTable(path, ["path", "label"], list(rows.values()), list(rows))
    return parse_delimited(text, path, expected, report)


def _read_parquet(path: Path) -> DataTable:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            refuse_if_it_unpacks_larger(path, sum(group.total_byte_size for group in groups))
            table = file.read()
        # Through the shortest decimals, so that a float32 is the number that a CSV file shows.
        columns = [
            (c.cast(pa.string()).cast(pa.float64()) if c.type == pa.float32() else c).to_pylist()
            for c in table.columns
        ]
    except (pa.ArrowException, OSError) as error:
        cause = f"The Parquet file cannot be read ({str(error).strip().rstrip('.')})."
        raise UserError(cause, "Write it again.", path) from None
    # Hugging Face's data sets keep classes and tags as numbers, and their names here.
    facts = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    for name, feature in facts.get("info", {}).get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if inner.get("_type") == "ClassLabel" and name in table.column_names:
            index, names = table.column_names.index(name), dict(enumerate(inner["names"]))
            columns[index] = [
                list(map(names.get, cell)) if isinstance(cell, list) else names.get(cell)
                for cell in columns[index]
            ]
    rows = enumerate(zip(*columns, strict=True), 1)
    kept = {number: row for number, row in rows if any(cell not in (None, "") for cell in row)}
    return DataTable(path, table.column_names, list(kept.values()), list(kept), "row")
