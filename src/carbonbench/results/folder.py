"""The one reader of a results folder. It runs none of the folder's code."""

import gzip
import json
import zlib
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError
from carbonbench.core.hashing import file_sha256
from carbonbench.core.inputs import stored_input
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.record import Record
from carbonbench.core.rows import Row
from carbonbench.metering.raw import ShardRaw
from carbonbench.results import layout
from carbonbench.results.columns import METERED, PREDICTIONS_SCHEMA
from carbonbench.results.manifest import Manifest
from carbonbench.results.records import (
    LoggedCalibration,
    LoggedJob,
    LoggedTraining,
    RecordedEpisode,
    RecordedPrediction,
    RowNames,
)

if TYPE_CHECKING:
    import pandas as pd

Line = TypeVar("Line", bound=Record)
_ROWS_A_BATCH = 4096
_PREDICTED = ("task", "split", "method", "config", "episode", "repeat", "status", "error")


@dataclass(frozen=True)
class ResultsFolder:
    """What may be large is streamed. Keywords such as `task="banking"` keep the rows that match."""

    path: Path

    @staticmethod
    def is_one(path: Path) -> bool:
        """Other tools write a manifest.json too."""
        try:
            return {"format", "analysis"} <= set(json.loads((path / layout.MANIFEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            return False

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.read(self.path)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The study, with its defaults filled in. A folder from `analyze` has none."""
        return ConfigFile.read(self.path / layout.CONFIG).data if self.has(layout.CONFIG) else {}

    @property
    def media(self) -> MediaFiles:
        return MediaFiles(self.path / layout.MEDIA)

    def log(self) -> "pd.DataFrame":
        frame = read_frame(self.path / layout.LOG)
        return frame if METERED in frame else frame.assign(**{METERED: True})

    def log_columns(self) -> list[str]:
        with self._parquet(layout.LOG) as file:
            return file.schema_arrow.names

    def log_rows(
        self, columns: Sequence[str] | None = None, **equal: object
    ) -> Iterator[dict[str, Any]]:
        """An older folder's rows lack the columns that were added since, but for `metered`."""
        rows = self._rows(layout.LOG, columns, equal)
        if METERED in self.log_columns() or (columns and METERED not in columns):
            return rows
        return (row | {METERED: True} for row in rows)

    def examples(self, **equal: object) -> Iterator[RecordedEpisode]:
        opener = partial(self._parquet, layout.ROWS)
        tasks = self.manifest.tasks if self.has(layout.MANIFEST) else {}
        simulators = {name for name, info in tasks.items() if info.simulation}
        recurring, simulated = _RecordedRows(opener, True), _RecordedRows(opener, False)
        for row in self._rows(layout.EXAMPLES, None, equal):
            rows = simulated if row["task"] in simulators else recurring
            yield RecordedEpisode(row["task"], row["split"], row["episode"], row, rows)

    def predictions(self, artefacts: bool = False, **equal: object) -> Iterator[RecordedPrediction]:
        """Artefacts, such as whole prompts, can be most of the file, so they must be asked for."""
        columns = [name for name in PREDICTIONS_SCHEMA.names if artefacts or name != "artefacts"]
        for row in self._rows(layout.PREDICTIONS, columns, equal):
            yield RecordedPrediction(row=row, **{name: row[name] for name in _PREDICTED})

    def row_names(self, task: str) -> RowNames | None:
        """None for a public data set, and in an older folder."""
        lines = self._lines(layout.ROW_NAMES, RowNames) if self.lists(layout.ROW_NAMES) else ()
        return next((own for own in lines if task in own.tasks), None)

    def jobs(self) -> Iterator[LoggedJob]:
        return self._lines(layout.JOBS, LoggedJob)

    def readings(self) -> Iterator[ShardRaw]:
        """One for each of the `jobs`."""
        return self._lines(layout.READINGS, ShardRaw)

    def trainings(self) -> Iterator[LoggedTraining]:
        return self._lines(layout.TRAININGS, LoggedTraining)

    def calibration(self) -> LoggedCalibration | None:
        """None where nothing was metered."""
        if layout.CALIBRATION not in self.manifest.files:
            return None
        with self._reading(layout.CALIBRATION) as path:
            return LoggedCalibration.model_validate_json(path.read_bytes())

    def has(self, *names: str) -> bool:
        return all((self.path / name).exists() for name in names)

    def lists(self, *names: str) -> bool:
        """Whether they are here, and belong to the manifest that is."""
        return self.has(*names) and all(name in self.manifest.files for name in names)

    def is_unchanged(self, name: str) -> bool:
        return file_sha256(self.path / name) == self.manifest.files[name]

    def require_unchanged(self, *names: str) -> None:
        for name in names:
            if not self.is_unchanged(name):
                raise UserError(
                    "This file has changed since the study's results were merged.",
                    "Run the study again, which reruns no model, or `analyze` the log.",
                    self.path / name,
                )

    def _rows(
        self, name: str, columns: Sequence[str] | None, equal: Mapping[str, object]
    ) -> Iterator[dict[str, Any]]:
        with self._parquet(name) as file:
            for group in range(file.num_row_groups):
                kept: Sequence[int] = range(file.metadata.row_group(group).num_rows)
                for key, wanted in equal.items():
                    if kept:
                        values = file.read_row_group(group, [key])[key].to_pylist()
                        kept = [at for at in kept if values[at] == wanted]
                if kept:
                    table = file.read_row_group(group, columns)
                    yield from _as_dicts(table.take(kept) if len(kept) < len(table) else table)

    @contextmanager
    def _parquet(self, name: str) -> Iterator[pq.ParquetFile]:
        # OSFile, since Arrow may take a name for a URI, and can abort at exit over a Python file.
        with self._reading(name) as path, pa.OSFile(str(path)) as file:
            yield pq.ParquetFile(file)

    def _lines(self, name: str, kind: type[Line]) -> Iterator[Line]:
        opener = gzip.open if name.endswith(".gz") else open
        with self._reading(name) as path, opener(path, "rb") as lines:
            yield from map(kind.model_validate_json, lines)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, EOFError, ValueError, KeyError, zlib.error, pa.ArrowException):
            raise UserError(
                f"Its {name} is missing or damaged.",
                "Copy the whole results folder, or run its study again, which reruns no model. "
                "`analyze` keeps no records.",
                self.path,
            ) from None


def _as_dicts(table: pa.Table) -> Iterator[dict[str, Any]]:
    names, columns = table.column_names, map(_values, table)
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _values(column: pa.ChunkedArray) -> Iterable[Any]:
    """Lists of numbers become matrices, as Arrow would make an object of each number."""
    if column.null_count == len(column):
        return [None] * len(column)
    if not pa.types.is_list(column.type):
        return column.to_pylist()
    lists = column.combine_chunks()
    values, borders = lists.values, lists.offsets.to_numpy()
    lengths = borders[1:] - borders[:-1]
    if pa.types.is_list(values.type):
        values, borders = values.values, values.offsets.to_numpy()[borders]
    numbers = values.to_numpy()
    pieces = zip(pairwise(borders.tolist()), lengths.tolist(), strict=True)
    return (numbers[start:stop].reshape(n, -1) if n else None for (start, stop), n in pieces)


class _RecordedRows(dict[int, Row]):
    """By number. A group is read when a row of it is asked for, and kept if rows `recur`."""

    def __init__(self, opener: Callable[[], AbstractContextManager[pq.ParquetFile]], recur: bool):
        self._open, self._recur = opener, recur

    @cached_property
    def _starts(self) -> list[int]:
        with self._open() as file:
            sizes = (file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))
            return list(accumulate(sizes, initial=0))

    def __missing__(self, number: int) -> Row:
        group = bisect(self._starts, number) - 1
        with self._open() as file:
            if not 0 <= group < file.num_row_groups:
                raise KeyError(number)
            lines = _as_dicts(file.read_row_group(group))
            rows = dict(enumerate(map(_row_of, lines), self._starts[group]))
        if not self._recur:
            self.clear()
        self.update(rows)
        return rows[number]


def _row_of(line: Mapping[str, Any]) -> Row:
    if line["input"] is None:
        return Row(line["id"], tuple(line["features"].ravel().tolist()))
    return Row(line["id"], stored_input(json.loads(line["input"])))


def read_frame(path: Path) -> "pd.DataFrame":
    """Any tool's Parquet file, indexed by its rows' numbers from 1."""
    try:
        with pq.ParquetFile(path) as file:
            frame = _to_pandas(file)
    except (OSError, pa.ArrowException) as error:
        raise UserError(
            f"The file cannot be read as Parquet ({str(error).splitlines()[0]:.120}).",
            "Check the path, or write the log again.",
            path,
        ) from None
    frame = frame.drop(columns=[name for name in frame if name.startswith("__index_level_")])
    return frame.set_axis(range(1, len(frame) + 1))


def _to_pandas(file: pq.ParquetFile) -> "pd.DataFrame":
    """Floats, most of a log, fill one block piece by piece. Arrow would hold them all twice."""
    import pandas as pd

    fields = list(file.schema_arrow)
    reals = [at for at, field in enumerate(fields) if field.type == pa.float64()]
    others = [at for at in range(len(fields)) if at not in reals]
    block, start, rest = np.empty((len(reals), file.metadata.num_rows)), 0, []
    for batch in file.iter_batches(_ROWS_A_BATCH, use_threads=False):
        for column, at in zip(block, reals, strict=True):
            column[start : start + len(batch)] = batch.column(at).to_numpy(zero_copy_only=False)
        rest.append(batch.select(others))
        start += len(batch)
    frame = pd.DataFrame(block.T, columns=[fields[at].name for at in reals], copy=False)
    table = pa.Table.from_batches(rest, pa.schema([fields[at] for at in others]))
    for at, (name, values) in zip(others, table.to_pandas().items(), strict=True):
        frame.insert(at, name, values, allow_duplicates=True)
    return frame
