"""Checks that a continual task's blocks kept the track's rules."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from carbonbench.audit.outcomes import place_of, recorded_episodes
from carbonbench.audit.verification import Check
from carbonbench.core.episode import Episode
from carbonbench.report.stages import LOG
from carbonbench.results import records
from carbonbench.results.log_rows import IDENTITY
from carbonbench.results.manifest import Manifest


def check_blocks(folder: Path, manifest: Manifest, check: Check) -> None:
    blocks: dict[tuple[str, str, int], dict[int, Episode]] = {}
    for (task, split, index), episode in recorded_episodes(folder).items():
        if continual := manifest.tasks[task].continual:
            block, position = divmod(index, continual.block)
            blocks.setdefault((task, split, block), {})[position] = episode
    for (task, split, block), episodes in blocks.items():
        check.compared += len(episodes)
        check.mismatches += [
            f"{task} ({split}), episode {episode.index}: {fault}"
            for episode, fault in _faults(block, episodes)
        ]
    for row in records.stream_rows(folder / LOG, [*IDENTITY, "state_bytes"]):
        continual = manifest.tasks[row["task"]].continual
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
