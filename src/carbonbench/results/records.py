"""`records/`: all that an audit needs, so that a results folder stands alone."""

import gzip
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from carbonbench.core.files import replacing, write_text
from carbonbench.policy.settings import is_score_entry
from carbonbench.results.log_rows import IDENTITY
from carbonbench.study.plan import Plan

# Each column from `labels` on holds JSON.
PREDICTIONS = Path("records/predictions.parquet")
PREDICTIONS_SCHEMA = pa.schema(
    IDENTITY | dict.fromkeys(("status", "error", "labels", "scores", "artefacts"), pa.string())
)
JOBS = Path("records/jobs.jsonl")
# Line for line with JOBS: each job's clocks, counters and sensor readings.
RAW = Path("records/readings.jsonl.gz")
# One line a training: its jobs, with their clocks, counters and sensor readings.
TRAININGS = Path("records/trainings.jsonl.gz")
CALIBRATION = Path("records/calibration.json")
_ROWS_A_GROUP = 5000


class RowWriter:
    """Parquet in bounded memory."""

    def __init__(self, writer: pq.ParquetWriter) -> None:
        self._writer, self._rows = writer, list[dict[str, Any]]()

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        if len(self._rows) == _ROWS_A_GROUP:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_pylist(self._rows, self._writer.schema))
        self._rows = []


@contextmanager
def writing_rows(path: Path, schema: pa.Schema) -> Iterator[RowWriter]:
    # OSFile, since Arrow may take a name for a URI, and can abort at exit over a Python file.
    with (
        replacing(path) as partial,
        pa.OSFile(str(partial), "wb") as file,
        pq.ParquetWriter(file, schema, compression="zstd") as writer,
    ):
        rows = RowWriter(writer)
        yield rows
        rows.flush()


@contextmanager
def writing_lines(path: Path) -> Iterator[Callable[[Any], object]]:
    with (
        replacing(path) as partial,
        partial.open("wb") as file,
        gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed,
    ):
        yield lambda value: packed.write(json.dumps(value).encode() + b"\n")


def read_rows(path: Path, columns: list[str] | None = None, **equal: Any) -> list[dict[str, Any]]:
    filters = [(column, "==", value) for column, value in equal.items()]
    with pa.OSFile(str(path)) as file:
        return pq.read_table(file, columns=columns, filters=filters or None).to_pylist()


def stream_rows(path: Path, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    with pa.OSFile(str(path)) as file:
        for batch in pq.ParquetFile(file).iter_batches(_ROWS_A_GROUP, columns=columns):
            yield from batch.to_pylist()


def prediction_row(record: dict[str, Any]) -> dict[str, Any]:
    outputs = {name: json.dumps(record.get(name)) for name in ("labels", "scores", "artefacts")}
    return {"status": record["status"], "error": record.get("error"), **outputs}


def write_sources(plan: Plan) -> list[Path]:
    """The resolved config, and the plug-ins as they were when the run started."""
    config = plan.folder / "records" / "config.yaml"
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    with replacing(config) as partial:
        # The gates' scores are added again when this is read.
        scores = {"methods": set(filter(is_score_entry, plan.study.methods))}
        yaml.dump(plan.study.model_dump(mode="json", by_alias=True, exclude=scores), partial)
    plugins = {config.parent / "plugins" / name: text for name, text in plan.plugins.items()}
    for path, text in plugins.items():
        write_text(path, text)
    for outdated in set(config.parent.glob("plugins/*/*.py")) - set(plugins):
        outdated.unlink()
    return [config, *plugins]
