"""The names of the figures, and the list by which outdated ones are told from a user's own."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from carbonbench.analysis.summary import Chart, Drawing
from carbonbench.core.files import write_text
from carbonbench.core.hashing import digest
from carbonbench.core.store import refuse_newer

FORMAT = 1
INDEX = Path("figures", "index.json")
CAPTIONS = Path("figures", "captions.tex")


def figure_paths(folder: Path, figures: Sequence[Drawing]) -> list[tuple[Path, Path]]:
    """The PNG and the PDF of each."""
    names = [[f.task, f.cost] if isinstance(f, Chart) else [f.name] for f in figures]
    stems = [
        "frontier-" * isinstance(figure, Chart)
        + "-".join(re.sub(r"[^A-Za-z0-9_]+", "-", name)[:60].strip("-") for name in own)
        for figure, own in zip(figures, names, strict=True)
    ]
    # Names may differ only in what a file name drops, or in case, which some disks ignore.
    folded = [stem.casefold() for stem in stems]
    stems = [
        stem if folded.count(stem.casefold()) == 1 else f"{stem}-{digest(own)[:8]}"
        for stem, own in zip(stems, names, strict=True)
    ]
    return [(folder / "figures" / f"{s}.png", folder / "figures" / f"{s}.pdf") for s in stems]


def listed_figures(folder: Path) -> list[Path]:
    try:
        index = json.loads((folder / INDEX).read_bytes())
        refuse_newer(index["format"], FORMAT, folder / INDEX)
        return [folder / "figures" / Path(name).name for name in index["files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def keep_only(folder: Path, figures: Sequence[Path]) -> Path:
    """Removes the listed figures that are not among these, and lists these instead."""
    for path in set(listed_figures(folder)) - set(figures):
        path.unlink(missing_ok=True)
    index = {"format": FORMAT, "files": [path.name for path in figures]}
    write_text(folder / INDEX, json.dumps(index, indent=2) + "\n")
    return folder / INDEX
