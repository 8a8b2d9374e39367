"""TRANSITION"""

from pathlib import Path
from typing import Any

from carbonbench.core.episode import Episode
from carbonbench.results.records import RecordedEpisode

EXAMPLES, MEDIA = Path("records/examples.parquet"), Path("records/media")


def recorded_episode(row: dict[str, Any]) -> Episode:
    return RecordedEpisode(row["task"], row["split"], row["episode"], row).episode()
