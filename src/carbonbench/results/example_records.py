"""The episodes themselves, in a results folder."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from carbonbench.core.episode import SIDES, Episode, Labelled
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.store import Store
from carbonbench.harness.jobs.data_jobs import read_episodes
from carbonbench.study.plan import Plan, Run

# Each column from `classes` on holds JSON.
EXAMPLES = Path("records/examples.parquet")
EXAMPLES_SCHEMA = pa.schema(
    {"task": pa.string(), "split": pa.string(), "episode": pa.int64()}
    | dict.fromkeys(("episode_hash", "domain", "classes", *SIDES, "meta"), pa.string())
)
MEDIA = Path("records/media")
_INLINE = ("text", "features")
_META = (
    *("language", "range", "phrasing", "true_classes", "round", "files", "further"),
    *("query_units", "layout"),
)


def example_row(run: Run, episode: Episode) -> dict[str, Any]:
    return {
        "task": run.task,
        "split": run.split,
        "episode": episode.index,
        "episode_hash": episode.content_hash(),
        "domain": episode.domain,
        "classes": json.dumps(episode.classes),
        **{side: json.dumps([e._asdict() for e in getattr(episode, side)]) for side in SIDES},
        "meta": json.dumps({name: getattr(episode, name) for name in _META}),
    }


def recorded_episode(row: dict[str, Any]) -> Episode:
    """The inverse of `example_row`."""
    sides = {side: [Labelled(**e) for e in json.loads(row[side])] for side in SIDES}
    head = {"index": row["episode"], "domain": row["domain"], "classes": json.loads(row["classes"])}
    return Episode.from_json(head | sides | json.loads(row["meta"]))


def write_media(plan: Plan, store: Store) -> list[Path]:
    """Copies what the episodes refer to, and removes what they no longer do. Returns the files."""
    with_media = (run for run in plan.runs if plan.tasks[run.task].modality not in _INLINE)
    pieces = {
        run.cell.draws.address(span): (run.cell.draws, span)
        for run in with_media
        for span in plan.spans(run)
    }
    names = {
        name
        for draws, span in pieces.values()
        for episode in read_episodes(store, draws, span)[1]
        for name in episode.files.values()
    }
    stored, copies = MediaFiles.of(store), MediaFiles(plan.folder / MEDIA)
    for name in names:
        copies.write(stored.read(name))
    for outdated in copies.others(names):
        outdated.unlink()
    return [copies.root / name for name in sorted(names)]
