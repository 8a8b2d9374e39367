"""The names of a results folder's files."""

import re
from pathlib import Path

MANIFEST = "manifest.json"
LOG = "episodes.parquet"
SUMMARY = "summary.json"  # It is there only while the tables are whole, and follow from this log.
# All that an audit needs, so that the folder stands alone.
RECORDS = "records"
CONFIG = "records/config.yaml"
ROWS = "records/rows.parquet"  # a row's number is its line, from 0
ROW_NAMES = "records/row_names.jsonl.gz"
EXAMPLES = "records/examples.parquet"
PREDICTIONS = "records/predictions.parquet"  # line for line with the log
JOBS = "records/jobs.jsonl"
READINGS = "records/readings.jsonl.gz"  # line for line with the jobs
TRAININGS = "records/trainings.jsonl.gz"
CALIBRATION = "records/calibration.json"
MEDIA = "records/media"
PLUGINS = "records/plugins"


def study_folder(study: Path) -> Path | None:
    """The results folder, if this is the study in its records."""
    for path in (study, study.resolve()):
        if path.match(CONFIG) and (path.parents[1] / MANIFEST).exists():
            return path.parents[1]
    return None


def rerun_name(folder: Path) -> str:
    """Of that study when it runs again. It replaces neither the folder, nor a namesake of yours."""
    return re.sub(r"^\.|[\\{}\x00-\x1f]", "_", folder.resolve().name)[:90] + "-rerun"
