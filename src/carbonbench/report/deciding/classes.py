"""The classes that a config mostly misses, which a score over all rows hides."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean

from carbonbench.core.errors import counted
from carbonbench.episodes.episode import Episode
from carbonbench.harness.merging.records import PREDICTIONS, stream_rows
from carbonbench.report.wording import joined, shortened, whole_percent

_LEAST_RECALL, _LONGEST_NAME = 0.5, 40


def missed_classes(folder: Path, episodes: Mapping[int, Episode], utility: str) -> Iterator[str]:
    """`episodes` are one config's, by their line in the log. Each row counts once."""
    hits: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for line, record in enumerate(stream_rows(folder / PREDICTIONS, ["labels"]), 1):
        if episode := episodes.get(line):
            names = episode.true_classes or episode.classes
            for query, given in zip(episode.queries, json.loads(record["labels"]), strict=True):
                hits[names[query.label]][query.id].append(given == query.label)
    recalls = {name: fmean(map(fmean, rows.values())) for name, rows in hits.items()}
    weak = [
        f"'{shortened(name, _LONGEST_NAME)}' "
        f"({whole_percent(recalls[name])} of {counted(len(hits[name]), 'tested row')})"
        for name in sorted(recalls, key=lambda name: (-len(hits[name]), name))
        if recalls[name] < _LEAST_RECALL
    ]
    if weak:
        yield (
            f"The choice gets under half right in {len(weak)} of {len(recalls)} classes: "
            f"{joined(weak)}. If those matter, label more of them"
            + ", and choose by the task's `utility: macro_f1`" * (utility != "macro_f1")
            + "."
        )
