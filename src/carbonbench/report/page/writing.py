"""`report.html`: one file that needs no network."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from carbonbench.analysis.summary import Overview, Summary
from carbonbench.analysis.tables.registry import TABLES
from carbonbench.analysis.tables.words import guarantee_name
from carbonbench.analysis.wording import amount, energy_sentence, percent
from carbonbench.core.errors import UserError, counted
from carbonbench.core.files import write_text
from carbonbench.core.text import FORMULA
from carbonbench.core.version import __version__
from carbonbench.report.figures.files import figure_paths
from carbonbench.report.figures.palette import MARKERS, colour, marker
from carbonbench.report.page.explorer import Json, explorer_data
from carbonbench.report.page.images import fitted_pictures
from carbonbench.report.page.mistakes import fitted_mistakes
from carbonbench.report.page.packing import fitted_files
from carbonbench.report.page.tables import fitted_tables
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.manifest import DatasetInfo, Manifest

NAME = "report.html"
TEMPLATES = Path(__file__).with_name("templates")
# In bytes. The words and the explorer come first. Of the room that they leave, the mistakes, the
# tables' files and the tables as shown may each take a share. Figures take the rest.
LIMIT, MISTAKES_SHARE, FILES_SHARE, TABLES_SHARE = 9_500_000, 0.35, 0.2, 0.15


def write_page(folder: Path, overviews: Sequence[Overview]) -> Path:
    try:
        write_text(folder / NAME, _page(ResultsFolder(folder), overviews))
    except FileNotFoundError as error:
        raise UserError(
            "This part of the report is missing.", "Run the study again.", error.filename
        ) from None
    return folder / NAME


def _page(results: ResultsFolder, overviews: Sequence[Overview]) -> str:
    folder, template = results.path, _environment().get_template("report.html")
    summary = Summary.read(folder)
    benchmarked = {own.task for own in overviews if not own.for_new_rows}
    parts = _words(summary, results.manifest, explorer_data(summary, overviews, folder))
    parts["overviews"] = overviews
    parts["boards"] = [board for board in summary.boards if board.task in benchmarked]

    def room() -> int:
        return LIMIT - len(template.render(parts).encode())

    free, declared = room(), [TABLES[name] for name in summary.tables]
    parts["mistakes"] = fitted_mistakes(results, overviews, MISTAKES_SHARE * free)
    parts["tables"] = fitted_tables(folder, summary.tables, benchmarked, TABLES_SHARE * free)
    files = fitted_files(folder, (t.csv_path(folder) for t in declared), FILES_SHARE * free)
    # The small LaTeX files come before the pictures, and the others after them, with the PDFs.
    figures = figure_paths(folder, summary.figures)
    latex = [table.latex_path(folder) for table in declared]
    parts["files"] = files = files | fitted_files(folder, latex, FILES_SHARE * free / 10)
    parts["pictures"] = pictures = fitted_pictures(summary, folder, benchmarked, room())
    unshown = [folder / picture.file for picture in pictures if not picture.group]
    more = [*unshown, *(pdf for _, pdf in figures), *latex]
    more = [path for path in more if path.relative_to(folder).as_posix() not in files]
    return template.render(parts | {"files": files | fitted_files(folder, more, room())})


def _words(summary: Summary, manifest: Manifest, explorer: Json) -> dict[str, Any]:
    """What the page always holds whole."""
    scripts = [(TEMPLATES / name).read_text("utf-8") for name in ("page.js", "mistakes.js")]
    if explorer["charts"]:
        scripts += [get_plotlyjs(), (TEMPLATES / "explorer.js").read_text("utf-8")]
    backbones = [config.backbone for config in manifest.configs if config.backbone]
    return {
        "summary": summary,
        "manifest": manifest,
        "energy": energy_sentence(summary.energy_source),
        "explorer": explorer,
        "looks": {m: (colour(i), MARKERS[marker(i)]) for i, m in enumerate(summary.methods)},
        "backbones": list({repr(backbone): backbone for backbone in backbones}.values()),
        "datasets": _datasets(manifest),
        "formula": FORMULA.pattern,
        "scripts": list(map(Markup, scripts)),
        "script_hashes": list(map(_hash, scripts)),
        "version": __version__,
        **{"mistakes": [], "tables": [], "pictures": [], "files": {}},
    }


def _datasets(manifest: Manifest) -> list[tuple[DatasetInfo, list[str]]]:
    """Each with the tasks that draw from it."""
    tasks: dict[str, list[str]] = {}
    for name, info in manifest.tasks.items():
        tasks.setdefault(repr(info.dataset), []).append(name)
    return [(manifest.tasks[names[0]].dataset, names) for names in tasks.values()]


@cache
def _environment() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.filters.update(amount=_known, percent=percent, prose=_prose, fact=_fact)
    templates.filters.update(counted=counted, guarantee=guarantee_name)
    return templates


def _hash(script: str) -> str:
    """The browser runs only scripts with these hashes, whatever a user's text might smuggle in."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _known(value: float | None) -> str:
    return "unknown" if value is None else amount(value)


def _prose(text: str) -> Markup:
    """Text between backticks is code."""
    parts = [escape(part) for part in text.split("`")]
    if len(parts) % 2 == 0:
        return escape(text)
    return Markup("").join(
        Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(parts)
    )


def _fact(value: Any) -> str:
    if isinstance(value, dict):
        shown = {key: item for key, item in value.items() if item is not None}
        value = [
            f"{key} ({_fact(item)})" if isinstance(item, dict) else f"{key}: {_fact(item)}"
            for key, item in shown.items()
        ]
    if isinstance(value, list | tuple):
        return ", ".join(map(_fact, value)) or "none"
    return amount(value, 4) if isinstance(value, float) else str(value)
