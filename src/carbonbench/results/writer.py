"""Writes a results folder in bounded memory. A file takes its place only once it is whole."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from itertools import count, product
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from carbonbench.core.errors import UserError
from carbonbench.core.files import replacing, write_text
from carbonbench.core.hashing import file_sha256
from carbonbench.core.inputs import is_features
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.record import Record
from carbonbench.core.rows import IndexedEpisode, Row, Rows
from carbonbench.core.types import Predictions
from carbonbench.metering.accounts import Columns
from carbonbench.metering.raw import ShardRaw
from carbonbench.policy.frozen import FOLDER as GATES
from carbonbench.results import layout
from carbonbench.results.columns import (
    EXAMPLES_SCHEMA,
    IDENTITY,
    LOG_SCHEMA,
    PREDICTIONS_SCHEMA,
    ROWS_SCHEMA,
)
from carbonbench.results.manifest import Manifest
from carbonbench.results.records import (
    LoggedCalibration,
    LoggedJob,
    LoggedTraining,
    RowNames,
    example_row,
)

_ROWS_A_GROUP = 2000
_NUMBERS_A_GROUP = 200_000  # scores or features, which take 32 bytes each until they are written


class ResultsWriter:
    """Add to it within `with`, and then `finish`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._written = folder, list[Path]()
        self._numbers: dict[tuple[str, str, int], int] = {}  # of the rows that may recur
        self._lines = count()
        self._media: set[str] = set()
        self._calibration: LoggedCalibration | None = None

    def __enter__(self) -> Self:
        with ExitStack() as files:
            self._log, self._rows, self._examples, self._predictions = (
                files.enter_context(_writing_rows(self._path(name), schema))
                for name, schema in (
                    (layout.LOG, LOG_SCHEMA),
                    (layout.ROWS, ROWS_SCHEMA),
                    (layout.EXAMPLES, EXAMPLES_SCHEMA),
                    (layout.PREDICTIONS, PREDICTIONS_SCHEMA),
                )
            )
            self._trainings, self._jobs, self._readings, self._row_names = (
                files.enter_context(_writing_lines(self._path(name)))
                for name in (layout.TRAININGS, layout.JOBS, layout.READINGS, layout.ROW_NAMES)
            )
            files.push(self._outdate_tables)  # which runs first, before the log is replaced
            self._files = files.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._files.__exit__(*error)

    def add_calibration(self, calibration: LoggedCalibration) -> None:
        self._calibration = calibration

    def add_training(self, training: LoggedTraining) -> None:
        self._trainings(training)

    def add_row_names(self, names: RowNames) -> None:
        self._row_names(names)

    def add_job(self, job: LoggedJob, raw: ShardRaw) -> None:
        self._jobs(job)
        self._readings(raw)

    def add_episodes(
        self,
        task: str,
        split: str,
        episodes: Iterable[IndexedEpisode],
        rows: Rows,
        pool: str | None,
    ) -> None:
        """Each once, however many configs ran on it. Rows with no `pool` never recur."""

        @cache
        def number(in_span: int) -> int:
            row = rows[in_span]
            if pool is None:
                return self._add_row(row)
            # A shift gives a row other inputs.
            if (key := (pool, row.id, hash(row.input))) not in self._numbers:
                self._numbers[key] = self._add_row(row)
            return self._numbers[key]

        for episode in episodes:
            numbers = {side: list(map(number, own)) for side, own in episode.rows.items()}
            size = sum(map(len, numbers.values()))
            self._examples(example_row(task, split, replace(episode, rows=numbers)), size)
            self._media.update(episode.head.files.values())

    def add_result(self, row: Columns, given: Predictions) -> None:
        """A row of the log, and the predictions that it was scored by."""
        self._log(row, 0)
        names = {name: row.get(name) for name in (*IDENTITY, "status", "error")}
        texts = {"labels": json.dumps(given.labels), "artefacts": json.dumps(given.artefacts)}
        texts |= {"ranked": json.dumps(given.ranked)} if given.ranked else {}
        size = len(given.scores) * len(given.scores[0]) if given.scores else 0
        self._predictions(names | texts | {"scores": given.scores}, size)

    def _add_row(self, row: Row) -> int:
        if is_features(row.input):
            self._rows({"id": row.id, "features": row.input}, len(row.input))
        else:
            self._rows({"id": row.id, "input": json.dumps(row.input)}, 0)
        return next(self._lines)

    def finish(
        self,
        manifest: Manifest,
        config: Mapping[str, Any],
        plugins: Mapping[str, str],
        media: MediaFiles,
    ) -> list[Path]:
        """Adds the study's sources, and last the manifest with every hash. Returns the files."""
        self._write_config(config)
        if self._calibration:
            with _writing_lines(self._path(layout.CALIBRATION)) as write:
                write(self._calibration)
        else:
            (self._folder / layout.CALIBRATION).unlink(missing_ok=True)
        sources = [self._path(f"{layout.PLUGINS}/{name}") for name in plugins]
        for path, text in zip(sources, plugins.values(), strict=True):
            write_text(path, text)
        copies = MediaFiles(self._folder / layout.MEDIA)
        for name in sorted(self._media):
            self._path(f"{layout.MEDIA}/{copies.write(media.read(name))}")
        earlier = set((self._folder / layout.PLUGINS).glob("*/*.py")) - set(sources)
        for outdated in (*earlier, *copies.others(self._media)):
            outdated.unlink()
        manifest.files = {
            path.relative_to(self._folder).as_posix(): file_sha256(path) for path in self._written
        }
        manifest.write(self._folder)
        return [*self._written, self._folder / layout.MANIFEST]

    def _outdate_tables(self, *error: Any) -> None:
        """The gates' files go too, since only the summary tells them from a user's own."""
        if any(error):
            return
        with suppress(UserError):  # A first run has no manifest.
            for gate, kind in product(Manifest.read(self._folder).gates, ("json", "csv")):
                (self._folder / GATES / f"{gate}.{kind}").unlink(missing_ok=True)
        (self._folder / layout.SUMMARY).unlink(missing_ok=True)

    def _write_config(self, config: Mapping[str, Any]) -> None:
        yaml = YAML(typ="safe", pure=True)
        yaml.default_flow_style = None
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        with replacing(self._path(layout.CONFIG)) as partial:
            yaml.dump(config, partial)

    def _path(self, name: str) -> Path:
        """Of a file that the manifest is to list."""
        self._written.append(self._folder / name)
        return self._written[-1]


@contextmanager
def _writing_rows(path: Path, schema: pa.Schema) -> Iterator[Callable[[Columns, int], None]]:
    """Give it a row, and how many numbers that holds. What the schema lacks is left out."""
    rows: list[Columns] = []
    held = 0

    def add(row: Columns, numbers: int) -> None:
        nonlocal held
        if len(rows) == _ROWS_A_GROUP or held > _NUMBERS_A_GROUP:
            writer.write_table(_table(rows, schema))
            rows.clear()
            held = 0
        rows.append(row)
        held += numbers

    # A dictionary gains nothing on lists of numbers, and is slow to build.
    plain = [field.name for field in schema if not pa.types.is_list(field.type)]
    # OSFile, since Arrow may take a name for a URI, and can abort at exit over a Python file.
    with (
        replacing(path) as partial,
        pa.OSFile(str(partial), "wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=plain) as writer,
    ):
        yield add
        if rows:
            writer.write_table(_table(rows, schema))


def _table(rows: list[Columns], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(schema)))


@contextmanager
def _writing_lines(path: Path) -> Iterator[Callable[[Record], object]]:
    with replacing(path) as partial, partial.open("wb") as file:
        packs = path.suffix == ".gz"
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if packs else nullcontext(file) as lines:
            yield lambda record: lines.write(json.dumps(record.model_dump()).encode() + b"\n")
