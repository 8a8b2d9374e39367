"""Checks a log's episodes and utilities against the examples and predictions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import product

from carbonbench.audit.verification import Check
from carbonbench.core.block_settings import whole_blocks
from carbonbench.core.episode import Episode
from carbonbench.core.errors import listed
from carbonbench.metering.accounts import Columns
from carbonbench.results import log_rows
from carbonbench.results.columns import HALVES, IDENTITY, METERED
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import MEDIA
from carbonbench.results.manifest import Manifest

Place = tuple[str, str, int]  # task, split, episode


def place_of(row: Mapping[str, object]) -> str:
    repeat = f", repeat {row['repeat']}" if row["repeat"] else ""
    where = f"{row['task']} ({row['split']}), episode {row['episode']}{repeat}"
    return f"{row['method']} [{row['config']}] on {where}"


def check_episodes(results: ResultsFolder, check: Check) -> None:
    manifest, media = results.manifest, set[str]()
    facts: dict[Place, Columns] = {}
    for (task, split, index), episode in _episodes(results):
        size = whole_blocks(manifest.protocol.shard_size or 0, manifest.tasks[task].continual)
        facts[task, split, index] = log_rows.of_episode(episode, episode.content_hash(), size)
        media.update(episode.files.values())
    ran: dict[tuple[str, str, str], Counter[tuple[str, int, int]]] = defaultdict(Counter)
    seeds: dict[tuple[int, int], int] = {}
    least = math.inf if manifest.protocol.metered == "all" else manifest.protocol.metered
    for row in results.log_rows([*IDENTITY, "seed", METERED, *next(iter(facts.values()), {})]):
        seed = seeds.setdefault((row["episode"], row["repeat"]), row["seed"])
        missing = {"episode_hash": "no such episode"}
        found = facts.get((row["task"], row["split"], row["episode"]), missing)
        must_meter = {METERED: True} if row["episode"] < least else {}
        check.compare(place_of(row), row, {**found, "seed": seed, **must_meter})
        run = row["split"], row["repeat"], row["episode"]
        ran[row["task"], row["method"], row["config"]][run] += 1
    for (task, method, config), logged in ran.items():
        wanted = Counter(_planned(manifest, task, method, config))
        if odd := sorted((wanted - logged) + (logged - wanted)):
            names = [f"{split} {index}{f' (repeat {n})' * (n > 0)}" for split, n, index in odd]
            check.mismatches.append(
                f"{method} [{config}] on {task} lacks or doubles the episodes {listed(names)}"
            )
    for task in sorted(manifest.tasks.keys() - {key[0] for key in ran}):
        check.mismatches.append(f"The task {task} is in the manifest, but not in the log")
    longest = Counter(place[:2] for place in facts)
    for task, info in manifest.tasks.items():
        for split, count in info.episodes.items():
            counts = [manifest.episodes_of(*key).get(split, 0) for key in ran if key[0] == task]
            if counts and not count == max(counts) == longest[task, split]:
                check.mismatches.append(f"{task} ({split}) does not have {count} episodes")
    for name in sorted(media):
        if not results.media.is_whole(name):
            check.mismatches.append(f"{MEDIA}/{name} is not the file that its episodes were given")
    declared = {(config.method, config.config) for config in manifest.configs}
    for method, config in sorted(declared ^ {key[1:] for key in ran}):
        check.mismatches.append(f"{method} [{config}] is in only one of the manifest and the log")


def _planned(
    manifest: Manifest, task: str, method: str, config: str
) -> Iterator[tuple[str, int, int]]:
    """The split, repeat and episode of each row that a config must have."""
    info, counts = manifest.tasks[task], manifest.episodes_of(task, method, config)
    for split in info.episodes:
        yield from ((split, 0, episode) for episode in range(counts.get(split, 1)))
    if repeats := manifest.protocol.repeats:
        count = min(whole_blocks(repeats.episodes, info.continual), counts["test"])
        runs = range(1, repeats.same_seed + repeats.new_seed + 1)
        yield from product(["test"], runs, range(count))


def check_blocks(results: ResultsFolder, check: Check) -> None:
    """That a continual task's blocks kept the track's rules."""
    tasks = results.manifest.tasks
    blocks: dict[tuple[str, str, int], dict[int, Episode]] = defaultdict(dict)
    for (task, split, index), episode in _episodes(results):
        if continual := tasks[task].continual:
            block, position = divmod(index, continual.block)
            blocks[task, split, block][position] = episode
    for (task, split, block), episodes in blocks.items():
        check.compared += len(episodes)
        check.mismatches += [
            f"{task} ({split}), episode {episode.index}: {fault}"
            for episode, fault in _faults(block, episodes)
        ]
    for row in results.log_rows([*IDENTITY, "state_bytes"]):
        continual = tasks[row["task"]].continual
        if continual and (row["state_bytes"] or 0) > continual.state_bytes:
            check.mismatches.append(f"{place_of(row)} carried more state than the limit")


def _faults(block: int, episodes: Mapping[int, Episode]) -> Iterator[tuple[Episode, str]]:
    shown, classes = set(), list[str]()
    for position, episode in sorted(episodes.items()):
        if (episode.round, episode.position) != (block, position):
            yield episode, f"it is not recorded as position {position} of block {block}"
        if episode.classes[: len(classes)] != classes:
            yield episode, "its classes do not continue those before it"
        classes = episode.classes
        shown |= {example.id for example in (*episode.support, *episode.unlabelled)}
        if leaked := [query.id for query in episode.queries if query.id in shown]:
            yield episode, f"its query {leaked[0]} has been in a support of the block"


def check_utilities(results: ResultsFolder, check: Check) -> None:
    manifest, failures = results.manifest, Counter[str]()
    keys = {
        (own.task, own.split, own.index): log_rows.AnswerKey.of(own.head(), own.labels("queries"))
        for own in results.examples()
    }
    logged = results.log_rows([*IDENTITY, "status", "error", "utility", "output_hash", *HALVES])
    for record in results.predictions():
        row = next(logged, None)
        if row is None or any(row[name] != record.row[name] for name in IDENTITY):
            check.mismatches.append(f"{place_of(record.row)} is not in its place in the log")
            return
        task = manifest.tasks[record.task]
        key = keys[record.task, record.split, record.episode]
        answer = record.outputs if record.status == "ok" else None
        halves = bool(manifest.gates) or any(row[half] is not None for half in HALVES)
        found = log_rows.of_answer(str(task.family), task.utility, key, answer, halves)
        check.compare(place_of(row), row, {"status": record.status, "error": record.error} | found)
        failures.update({record.status} - {"ok"})
    if failures != Counter(manifest.failures):
        check.mismatches.append(f"manifest.json: the records give the failures {dict(failures)}")
    check.mismatches += [f"{place_of(row)} has no predictions" for row in logged]


def _episodes(results: ResultsFolder) -> Iterator[tuple[Place, Episode]]:
    return (((own.task, own.split, own.index), own.episode()) for own in results.examples())
