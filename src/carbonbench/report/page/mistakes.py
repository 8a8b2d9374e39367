"""Every config's wrong rows as the page shows them, within a number of bytes."""

import io
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, groupby
from pathlib import Path
from typing import Any

from carbonbench.analysis.summary import Overview
from carbonbench.analysis.tables.mistakes import Confusion, Tally, WrongRow, tallies
from carbonbench.analysis.wording import amount, config_name, shortened
from carbonbench.core.errors import UserError
from carbonbench.core.media import decode
from carbonbench.report.page.images import data_url
from carbonbench.report.page.packing import packed
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.records import RowNames

LONGEST_TEXT, MOST_CONFUSIONS = 1000, 3
THUMBNAIL, THUMBNAIL_BYTES, MOST_THUMBNAILS = (72, 72), 2500, 600
# The other configs keep this many rows before the first one loses any.
_FEW_ROWS = 20
_WITHOUT_SCRIPTS = 200


@dataclass(frozen=True)
class ConfigMistakes:
    name: str
    tested: int  # distinct rows
    rows: list[WrongRow]
    classes: list[tuple[str, int, int]]  # each with its wrong answers and all, the weakest first
    confusions: list[tuple[Confusion, int]]

    @classmethod
    def of(cls, name: str, tally: Tally) -> "ConfigMistakes":
        wrong = Counter[str]()
        for (truth, _), times in tally.confused.items():
            wrong[truth] += times
        classes = [(truth, n, of) for truth, n in wrong.items() if (of := tally.classes[truth])]
        classes.sort(key=lambda own: (-own[1] / own[2], -own[1]))
        confusions = tally.confused.most_common(MOST_CONFUSIONS)
        return cls(name, len(tally.asked), list(tally.wrong_rows()), classes, confusions)


@dataclass(frozen=True)
class TaskMistakes:
    task: str
    packed: str  # the JSON that mistakes.js reads
    # For a reader without scripts: the first config, its count of wrong rows, and the worst.
    config: str
    wrong: int
    worst: list[list[str]]


def fitted_mistakes(
    results: ResultsFolder, overviews: Sequence[Overview], room: float
) -> list[TaskMistakes]:
    """Tasks and configs are in the order of the answer, so the chosen config is the first."""
    manifest, found = results.manifest, list[TaskMistakes]()
    order = {own.task: [(line.method, line.config) for line in own.lines] for own in overviews}
    for task, group in groupby(tallies(results.path, manifest), lambda own: own[0][0]):
        configs = {key[1:]: ConfigMistakes.of(config_name(*key[1:]), own) for key, own in group}
        listed = [configs.pop(key) for key in order.get(task, ()) if key in configs]
        names = results.row_names(task)
        packer = _Packer(results.path, names, quotes=manifest.analysis.worst_examples > 0)
        share = room / max(len(manifest.tasks) - len(found), 1)
        found.append(own := packer.fitted(task, [*listed, *configs.values()], share))
        room -= len(own.packed)
    places = {task: place for place, task in enumerate(order)}
    return sorted(found, key=lambda own: places.get(own.task, len(places)))


class _Packer:
    def __init__(self, folder: Path, names: RowNames | None, quotes: bool) -> None:
        self._names, self._quotes = names if quotes else None, quotes
        self._thumbnail = cache(lambda file: _thumbnail(folder / file))
        # Configs share their examples, and most rows their loss.
        self._example, self._loss = cache(self._shown_example), cache(amount)

    def fitted(self, task: str, configs: list[ConfigMistakes], room: float) -> TaskMistakes:
        if not self._quotes:
            configs = [replace(own, rows=list(map(_unquoted, own.rows))) for own in configs]
        first = configs[0]
        own, others = len(first.rows), max((len(own.rows) for own in configs[1:]), default=0)
        pictures = min(MOST_THUMBNAILS, int(room / 2 / THUMBNAIL_BYTES))
        while len(text := self._packed(configs, own, others, pictures)) > room and own + others:
            kept = max(0.0, min(0.7, 0.9 * room / len(text)))
            if others > _FEW_ROWS:
                others = max(_FEW_ROWS, int(others * kept))
            else:
                own = int(own * kept)
                others = min(others, own)
        worst = [
            [*self._example(*row[:3])[:2], _cut(row.truth), _cut(row.prediction)]
            for row in first.rows[: min(own, _WITHOUT_SCRIPTS)]
        ]
        return TaskMistakes(task, text, first.name, len(first.rows), worst)

    def _packed(self, configs: list[ConfigMistakes], own: int, others: int, pictures: int) -> str:
        """Texts and examples are listed once, and rows refer to them by their places."""
        words = defaultdict[str, int](count().__next__)
        examples = defaultdict[tuple[str, str, str], int](count().__next__)

        def described(config: ConfigMistakes, most: int) -> dict[str, Any]:
            rows = [
                [
                    *(examples[self._example(*row[:3])], words[row.truth], words[row.prediction]),
                    *(row.wrong, row.asked, words[self._loss(row.mean_loss)], row.episode),
                    [[words[name] for name in pair] for pair in row.confusions],
                ]
                for row in config.rows[:most]
            ]
            return {
                **{"name": config.name, "tested": config.tested, "wrong": len(config.rows)},
                "classes": [(words[name], *counts) for name, *counts in config.classes],
                "confusions": [(words[a], words[b], n) for (a, b), n in config.confusions],
                "rows": rows,
            }

        listed = [described(config, others if at else own) for at, config in enumerate(configs)]
        data = {
            "configs": listed,
            "heading": self._names.heading if self._names and self._names.names else "",
            # Where an answer can be partly right, its loss says more than a count.
            "graded": any(
                abs(row.mean_loss * row.asked - row.wrong) > 1e-6
                for config in configs
                for row in config.rows
            ),
            "quotes": self._quotes,
            "words": list(map(_cut, words)),
            "examples": [
                (name, text, file, self._thumbnail(file) if file and at < pictures else "")
                for at, (name, text, file) in enumerate(examples)
            ],
        }
        return packed(json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode())

    def _shown_example(self, example: str, text: str, file: str | None) -> tuple[str, str, str]:
        name = self._names.names.get(example, "") if self._names else ""
        return _cut(name), _cut(text), file or ""


def _unquoted(row: WrongRow) -> WrongRow:
    """An answer may be the data's own words, so only the names of its classes stay."""
    truth, given = (", ".join(dict.fromkeys(own[at] for own in row.confusions)) for at in (0, 1))
    return row._replace(example="", input="", file=None, truth=truth, prediction=given)


def _cut(text: str) -> str:
    return shortened(text, LONGEST_TEXT)


def _thumbnail(path: Path) -> str:
    try:
        image = decode("image", path.read_bytes())
    except UserError:  # a clip
        return ""
    image.thumbnail(THUMBNAIL)
    image.save(content := io.BytesIO(), "WEBP", quality=70)
    return data_url(content.getvalue(), "webp")
