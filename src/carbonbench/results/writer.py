"""Writes a results folder in bounded memory. A file takes its place only once it is whole."""

import gzip
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import product
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError
from carbonbench.core.files import replacing, write_text
from carbonbench.core.hashing import file_sha256
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.record import Record
from carbonbench.core.types import Predictions
from carbonbench.metering.accounts import Columns
from carbonbench.metering.raw import ShardRaw
from carbonbench.policy.frozen import FOLDER as GATES
from carbonbench.results import layout
from carbonbench.results.columns import EXAMPLES_SCHEMA, LOG_SCHEMA, PREDICTIONS_SCHEMA
from carbonbench.results.manifest import Manifest
from carbonbench.results.records import (
    LoggedCalibration,
    LoggedJob,
    LoggedTraining,
    RecordedEpisode,
)

_ROWS_A_GROUP = 5000


class ResultsWriter:
    """Add to it within `with`, and then `finish`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._written = folder, list[Path]()
        self._episodes: set[tuple[str, str, int]] = set()
        self._media: set[str] = set()

    def __enter__(self) -> Self:
        with ExitStack() as files:
            self._log, self._examples, self._predictions = (
                files.enter_context(writing_rows(self._path(name), schema))
                for name, schema in (
                    (layout.LOG, LOG_SCHEMA),
                    (layout.EXAMPLES, EXAMPLES_SCHEMA),
                    (layout.PREDICTIONS, PREDICTIONS_SCHEMA),
                )
            )
            self._trainings, self._jobs, self._readings, self._calibration = (
                files.enter_context(_writing_lines(self._path(name)))
                for name in (layout.TRAININGS, layout.JOBS, layout.READINGS, layout.CALIBRATION)
            )
            files.push(self._outdate_tables)  # which runs first, before the log is replaced
            self._files = files.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._files.__exit__(*error)

    def add_calibration(self, calibration: LoggedCalibration) -> None:
        self._calibration(calibration)

    def add_training(self, training: LoggedTraining) -> None:
        self._trainings(training)

    def add_job(self, job: LoggedJob, raw: ShardRaw) -> None:
        self._jobs(job)
        self._readings(raw)

    def add_episode(self, task: str, split: str, episode: Episode) -> None:
        """Once, however many configs ran on it."""
        if (task, split, episode.index) not in self._episodes:
            self._episodes.add((task, split, episode.index))
            self._examples(RecordedEpisode.of(task, split, episode).row)
            self._media.update(episode.files.values())

    def add_result(self, row: Columns, given: Predictions) -> None:
        """A row of the log, and the predictions that it was scored by."""
        self._log(row)
        self._predictions(row | encoded(given))

    def finish(
        self,
        manifest: Manifest,
        config: Mapping[str, Any],
        plugins: Mapping[str, str],
        media: MediaFiles,
    ) -> list[Path]:
        """Adds the study's sources, and last the manifest with every hash. Returns the files."""
        self._write_config(config)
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


def encoded(given: Predictions) -> dict[str, str]:
    return {name: json.dumps(getattr(given, name)) for name in ("labels", "scores", "artefacts")}


@contextmanager
def writing_rows(path: Path, schema: pa.Schema) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """What a row has beyond the schema is left out."""
    rows: list[Mapping[str, Any]] = []

    def add(row: Mapping[str, Any]) -> None:
        if len(rows) == _ROWS_A_GROUP:
            writer.write_table(pa.Table.from_pylist(rows, schema))
            rows.clear()
        rows.append(row)

    # OSFile, since Arrow may take a name for a URI, and can abort at exit over a Python file.
    with (
        replacing(path) as partial,
        pa.OSFile(str(partial), "wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        yield add
        if rows:
            writer.write_table(pa.Table.from_pylist(rows, schema))


@contextmanager
def _writing_lines(path: Path) -> Iterator[Callable[[Record], object]]:
    with replacing(path) as partial, partial.open("wb") as file:
        packs = path.suffix == ".gz"
        with gzip.GzipFile("", "wb", 6, file, mtime=0) if packs else nullcontext(file) as lines:
            yield lambda record: lines.write(json.dumps(record.model_dump()).encode() + b"\n")
