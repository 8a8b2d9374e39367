"""Each config's confusions and worst examples as the page shows them, within a number of bytes."""

import io
from dataclasses import dataclass, field
from pathlib import Path

from carbonbench.analysis.summary import Summary
from carbonbench.analysis.tables.registry import read_table
from carbonbench.analysis.tables.rows import Row
from carbonbench.core.errors import UserError
from carbonbench.core.media import decode
from carbonbench.report.page.images import data_url
from carbonbench.report.page.tables import rows_of, size_of

TABLES = ("confusions", "worst_examples")
THUMBNAIL = (72, 72)
# What surrounds a config's rows: its heading and its tables' headers.
_CONFIG_MARKUP = 750


@dataclass
class ConfigMistakes:
    method: str
    config: str
    confusions: list[Row] = field(default_factory=list)
    worst_examples: list[Row] = field(default_factory=list)

    def size(self, count: int) -> int:
        rows = [*self.confusions[:count], *self.worst_examples[:count]]
        return _CONFIG_MARKUP + sum(size_of(row.values()) for row in rows)


@dataclass(frozen=True)
class Mistakes:
    by_task: dict[str, list[ConfigMistakes]]
    count: int  # of the rows shown for each config
    whole: bool  # whether those are all


def fitted_mistakes(summary: Summary, folder: Path, room: float) -> Mistakes:
    configs: dict[tuple[str, str, str], ConfigMistakes] = {}
    for name in (name for name in TABLES if name in summary.tables):
        for row in rows_of(read_table(folder, name)):
            key = row.pop("task"), row.pop("method"), row.pop("config")
            getattr(configs.setdefault(key, ConfigMistakes(*key[1:])), name).append(row)
    most = max((len(getattr(own, name)) for own in configs.values() for name in TABLES), default=0)
    sizes = ((n, sum(own.size(n) for own in configs.values())) for n in range(most, 0, -1))
    count, used = next(((n, size) for n, size in sizes if size <= room), (0, 0))
    by_task: dict[str, list[ConfigMistakes]] = {}
    for (task, *_), own in configs.items() if count else ():
        by_task.setdefault(task, []).append(own)
    _add_thumbnails(list(configs.values()), count, folder, room - used)
    return Mistakes(by_task, count, count == most)


def _add_thumbnails(configs: list[ConfigMistakes], count: int, folder: Path, room: float) -> None:
    """Every config's worst example first. The others keep their file's name, as clips do."""
    made: dict[str, str] = {}
    for place in range(count):
        for row in (row for own in configs for row in own.worst_examples[place : place + 1]):
            if row["file"] and room > 0:
                if row["file"] not in made:
                    made[row["file"]] = _thumbnail(folder / row["file"])
                row["thumbnail"] = made[row["file"]]
                room -= len(row["thumbnail"])


def _thumbnail(path: Path) -> str:
    try:
        image = decode("image", path.read_bytes())
    except UserError:  # a clip
        return ""
    image.thumbnail(THUMBNAIL)
    image.save(packed := io.BytesIO(), "WEBP", quality=70)
    return data_url(packed.getvalue(), "webp")
