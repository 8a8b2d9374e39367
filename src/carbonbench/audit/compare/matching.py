"""Which task or config of one study is which of the other. Names are labels, so content leads."""

import json
from collections.abc import Callable, Sequence
from itertools import product
from typing import TypeVar

from carbonbench.analysis.reading.panels import ConfigResult, Panel
from carbonbench.audit.compare.side import ComparedStudy

Item = TypeVar("Item")


def matched_tasks(a: ComparedStudy, b: ComparedStudy) -> list[tuple[Panel, Panel]]:
    def likeness(first: Panel, second: Panel) -> tuple[int, ...]:
        shared = len(a.contents[first.task].keys() & b.contents[second.task].keys())
        own, other = a.manifest.task(first.task), b.manifest.task(second.task)
        content = own.dataset.content_hash
        same_data = content is not None and content == other.dataset.content_hash
        same_name = first.task == second.task
        # Tasks that differ only in `rotate` or `utility` have the same episodes.
        return (
            bool(shared) and same_name,
            shared,
            same_name,
            same_data and own.description == other.description,
        )

    return _matched(a.panels, b.panels, likeness)


def matched_configs(
    a: ComparedStudy, b: ComparedStudy, panels: tuple[Panel, Panel]
) -> list[tuple[ConfigResult, ConfigResult]]:
    """By what ran, since another grid labels the same config otherwise. Failing that, by label."""
    ran = {
        entry: (implementation, json.dumps(entry.knobs, sort_keys=True))
        for side, panel in zip((a, b), panels, strict=True)
        for entry in panel.entries
        if (implementation := side.info(entry).implementation)
    }

    def likeness(first: ConfigResult, second: ConfigResult) -> tuple[int, ...]:
        same = first in ran and ran[first] == ran.get(second)
        return same and first.method == second.method, same, first.key == second.key

    return _matched(panels[0].entries, panels[1].entries, likeness)


def _matched(
    firsts: Sequence[Item], seconds: Sequence[Item], likeness: Callable[[Item, Item], tuple]
) -> list[tuple[Item, Item]]:
    """One to one, the likest first, in the order of `firsts`."""
    scored = [(likeness(*pair), *pair) for pair in product(firsts, seconds)]
    found: dict[Item, Item] = {}
    for score, first, second in sorted(scored, key=lambda row: row[0], reverse=True):
        if any(score) and first not in found and second not in found.values():
            found[first] = second
    return [(first, found[first]) for first in firsts if first in found]
