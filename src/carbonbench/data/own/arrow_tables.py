"""Parquet files and Arrow tables, with what Hugging Face's `datasets` declares of their columns."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from carbonbench.core.data_table import DataTable, Declared, refuse_if_it_unpacks_larger
from carbonbench.core.errors import UserError

if TYPE_CHECKING:
    from pyarrow import Table

_DECLARED: dict[str, Declared] = {"ClassLabel": "class", "Image": "image", "Audio": "audio"}


def parquet_blocks(path: Path, size: int | None) -> Iterator[DataTable]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Without a buffer's size, a whole group of rows is read at once.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            if size and file.metadata.num_rows:
                batches = file.iter_batches(size, use_threads=False)
                tables = (pa.Table.from_batches([batch], file.schema_arrow) for batch in batches)
            else:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                refuse_if_it_unpacks_larger(path, sum(group.total_byte_size for group in groups))
                tables = (table for table in [file.read()])
            yield from arrow_blocks(path, tables)
    except (pa.ArrowException, OSError) as error:
        cause = f"The Parquet file cannot be read ({str(error).strip().rstrip('.')})."
        raise UserError(cause, "Write it again.", path) from None


def arrow_blocks(path: Path, tables: Iterable["Table"]) -> Iterator[DataTable]:
    import pyarrow as pa

    done = 0
    for table in tables:
        # Through the shortest decimals, so that a float32 is the number that a CSV file shows.
        columns = (
            (c.cast(pa.string()).cast(pa.float64()) if c.type == pa.float32() else c).to_pylist()
            for c in with_class_names(table).columns
        )
        rows = list(zip(*columns, strict=True))
        lines, done = range(done + 1, done + len(rows) + 1), done + len(rows)
        kinds = {at: feature.get("_type") for at, feature in _features(table).items()}
        declared = {at: _DECLARED[kind] for at, kind in kinds.items() if kind in _DECLARED}
        yield DataTable(
            path, table.column_names, rows, lines, "row", arrow=table, declared=declared
        )


def with_class_names(table: "Table") -> "Table":
    """A `ClassLabel` is stored as numbers, of which -1 stands for no label and becomes null."""
    import pyarrow as pa

    for at, feature in _features(table).items():
        inner, kind = feature.get("feature", feature), table.field(at).type
        is_list = hasattr(kind, "value_type")
        if inner.get("_type") == "ClassLabel" and pa.types.is_integer(
            kind.value_type if is_list else kind
        ):
            name = dict(enumerate(inner["names"])).get
            cells = table.column(at).to_pylist()
            cells = [list(map(name, c)) if isinstance(c, list) else name(c) for c in cells]
            column = pa.array(cells, pa.list_(pa.string()) if is_list else pa.string())
            table = table.set_column(at, table.column_names[at], column)
    return table


def _features(table: "Table") -> dict[int, Any]:
    """By column. Older releases write a list's feature as a list of one."""
    facts = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        table.column_names.index(name): {"feature": own[0]} if isinstance(own, list) else own
        for name, own in facts.get("info", {}).get("features", {}).items()
        if name in table.column_names
    }
