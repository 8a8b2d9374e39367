"""Checks a log's episodes and utilities against the examples and predictions."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from carbonbench.audit.verification import Check
from carbonbench.core.episode import Episode
from carbonbench.core.errors import listed
from carbonbench.core.media_files import MediaFiles
from carbonbench.episodes.block_settings import whole_blocks
from carbonbench.report.stages import LOG
from carbonbench.results import records
from carbonbench.results.example_records import EXAMPLES, MEDIA, recorded_episode
from carbonbench.results.log_rows import HALVES, IDENTITY, in_halves, scored
from carbonbench.results.manifest import Manifest
from carbonbench.study.settings import Repeats

Row = dict[str, Any]


def place_of(row: Row) -> str:
    repeat = f", repeat {row['repeat']}" if row["repeat"] else ""
    where = f"{row['task']} ({row['split']}), episode {row['episode']}{repeat}"
    return f"{row['method']} [{row['config']}] on {where}"


def check_episodes(folder: Path, manifest: Manifest, check: Check) -> None:
    episodes, shard_size = recorded_episodes(folder), manifest.protocol["shard_size"]
    shard_sizes = {
        name: whole_blocks(shard_size, task.continual) for name, task in manifest.tasks.items()
    }
    facts = {
        key: {
            **{"episode_hash": e.content_hash(), "n_queries": len(e.queries)},
            **{"domain": e.domain, "round": e.round, "position": e.position},
            "shard": e.index // shard_sizes[key[0]],
            "n_support": len(e.support),
        }
        for key, e in episodes.items()
    }
    ran: dict[tuple, Counter] = defaultdict(Counter)
    seeds: dict[tuple, int] = {}
    columns = [*IDENTITY, "seed", "episode_hash", "n_queries", "domain", "round", "shard"]
    columns += ["position", "n_support"]
    for row in records.stream_rows(folder / LOG, columns):
        seed = seeds.setdefault((row["episode"], row["repeat"]), row["seed"])
        missing = {"episode_hash": "no such episode"}
        found = facts.get((row["task"], row["split"], row["episode"]), missing)
        check.compare(place_of(row), row, {**found, "seed": seed})
        run = row["split"], row["repeat"], row["episode"]
        ran[row["task"], row["method"], row["config"]][run] += 1
    for (task, method, config), logged in ran.items():
        wanted = Counter(_planned(manifest, task))
        if odd := sorted((wanted - logged) + (logged - wanted)):
            names = [f"{split} {index}{f' (repeat {n})' * (n > 0)}" for split, n, index in odd]
            check.mismatches.append(
                f"{method} [{config}] on {task} lacks or doubles the episodes {listed(names)}"
            )
    for task in sorted(manifest.tasks.keys() - {key[0] for key in ran}):
        check.mismatches.append(f"The task {task} is in the manifest, but not in the log")
    media = MediaFiles(folder / MEDIA)
    for name in sorted({name for e in episodes.values() for name in e.files.values()}):
        if not media.is_whole(name):
            check.mismatches.append(f"{MEDIA / name} is not the file that its episodes were given")
    declared = {(config.method, config.config) for config in manifest.configs}
    for method, config in sorted(declared ^ {key[1:] for key in ran}):
        check.mismatches.append(f"{method} [{config}] is in only one of the manifest and the log")


def _planned(manifest: Manifest, task: str) -> Iterator[tuple[str, int, int]]:
    """The split, repeat and episode of each row that a config must have."""
    counts = manifest.tasks[task].episodes
    for split, count in counts.items():
        yield from ((split, 0, episode) for episode in range(count))
    if declared := manifest.protocol.get("repeats"):
        repeats = Repeats(**declared)
        asked = whole_blocks(repeats.episodes, manifest.tasks[task].continual)
        repeated = range(min(asked, counts["test"]))
        yield from product(["test"], range(1, len(repeats.runs) + 1), repeated)


def check_utilities(folder: Path, manifest: Manifest, check: Check) -> None:
    episodes = recorded_episodes(folder)
    names, failures = [*IDENTITY, "status", "error"], Counter[str]()
    logged = records.stream_rows(folder / LOG, [*names, "utility", "output_hash", *HALVES])
    predicted = records.stream_rows(folder / records.PREDICTIONS, [*names, "labels", "scores"])
    for record in predicted:
        row = next(logged, None)
        if row is None or any(row[name] != record[name] for name in IDENTITY):
            check.mismatches.append(f"{place_of(record)} is not in its place in the log")
            return
        task, episode = manifest.tasks[row["task"]], (row["task"], row["split"], row["episode"])
        outputs = {name: json.loads(record[name]) for name in ("labels", "scores")}
        found = scored(task.family, task.utility, episodes[episode], record | outputs)
        if manifest.gates or any(row[half] is not None for half in HALVES):
            found |= in_halves(task.family, task.utility, episodes[episode], record | outputs)
        check.compare(place_of(row), row, {name: record[name] for name in names} | found)
        failures.update({record["status"]} - {"ok"})
    if failures != Counter(manifest.failures):
        check.mismatches.append(f"manifest.json: the records give the failures {dict(failures)}")
    check.mismatches += [f"{place_of(row)} has no predictions" for row in logged]


def recorded_episodes(folder: Path) -> dict[tuple[str, str, int], Episode]:
    rows = records.stream_rows(folder / EXAMPLES)
    return {(row["task"], row["split"], row["episode"]): recorded_episode(row) for row in rows}
