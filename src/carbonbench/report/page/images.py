"""The figures that the page holds, within a number of bytes."""

import base64
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from carbonbench.analysis.summary import Chart, Drawing, Plot, Summary, WinChart
from carbonbench.analysis.wording import utility_name
from carbonbench.report.figures.files import figure_paths


@dataclass
class Picture:
    group: str  # a section, or a kind of figure in the section of figures; or none
    title: str
    board: str
    file: str
    is_narrow: bool
    source: str = ""  # a data URL; empty where the page has no room for it
    size: tuple[int, int] = (0, 0)


def fitted_pictures(
    summary: Summary, folder: Path, benchmarked: Collection[str], room: float
) -> list[Picture]:
    """The first of every group gets room first, then the second of every group, and so on.

    Frontiers after the first come last, since the explorer draws them too.
    """
    drawings = summary.figures
    files = [png for png, _ in figure_paths(folder, drawings)]
    pictures = [
        Picture(*_described(drawing, benchmarked), f"figures/{png.name}", _is_narrow(drawing))
        for drawing, png in zip(drawings, files, strict=True)
    ]
    groups = [(picture.group, picture.board) for picture in pictures]
    places = [groups[:at].count(group) for at, group in enumerate(groups)]
    late = [isinstance(d, Chart) and place > 0 for d, place in zip(drawings, places, strict=True)]
    turns = sorted(range(len(pictures)), key=lambda at: (late[at], places[at]))
    for picture in (pictures[at] for at in turns if pictures[at].group and room > 0):
        source = data_url((folder / picture.file).read_bytes(), "png")
        if (room := room - len(source)) > 0:
            with Image.open(folder / picture.file) as image:
                picture.source, picture.size = source, image.size
    return pictures


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _is_narrow(drawing: Drawing) -> bool:
    return isinstance(drawing, Plot) and drawing.column


def _described(drawing: Drawing, benchmarked: Collection[str]) -> tuple[str, str, str]:
    """The bands and wins of a task to deploy would be a second answer, so they have no group."""
    if isinstance(drawing, Chart):
        utility = utility_name(drawing.utility)
        title = f"{drawing.task}: each method's best {utility} against {drawing.title}"
        return "frontiers" * (drawing.task in benchmarked), title, ""
    if isinstance(drawing, WinChart):
        title = f"{drawing.task}: the budgets at which one method surely beats another"
        return "wins" * (drawing.task in benchmarked), title, ""
    group = "phases" if drawing.name.startswith("phases-") else drawing.section
    return group, drawing.title, drawing.board
