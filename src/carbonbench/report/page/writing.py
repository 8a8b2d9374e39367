"""`report.html`: one file that needs no network."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from carbonbench.analysis.summary import Summary
from carbonbench.analysis.tables.registry import TABLES
from carbonbench.analysis.views.advice import Advice
from carbonbench.analysis.wording import amount, brief, energy_sentence, percent
from carbonbench.core.errors import UserError, counted
from carbonbench.core.files import write_text
from carbonbench.core.version import __version__
from carbonbench.report.figures.palette import MARKERS, colour, marker
from carbonbench.report.page import mistakes
from carbonbench.report.page.explorer import explorer_data
from carbonbench.report.page.images import fitted_pictures
from carbonbench.report.page.tables import fitted_tables
from carbonbench.results.manifest import DatasetInfo, Manifest

NAME = "report.html"
TEMPLATES = Path(__file__).with_name("templates")
# In bytes. The words and the explorer come first. Of the room that they leave, mistakes and
# tables may each take a share, and figures take the rest.
LIMIT, MISTAKES_SHARE, TABLES_SHARE = 9_500_000, 0.3, 0.3


def write_page(summary: Summary, manifest: Manifest, advice: list[Advice], folder: Path) -> Path:
    try:
        write_text(folder / NAME, _page(summary, manifest, advice, folder))
    except FileNotFoundError as error:
        raise UserError(
            "This part of the report is missing.", "Run the study again.", error.filename
        ) from None
    return folder / NAME


def _page(summary: Summary, manifest: Manifest, advice: list[Advice], folder: Path) -> str:
    template = _environment().get_template("report.html")
    scripts = [(TEMPLATES / "tables.js").read_text("utf-8")]
    if summary.charts:
        scripts += [get_plotlyjs(), (TEMPLATES / "explorer.js").read_text("utf-8")]
    backbones = [config.backbone for config in manifest.configs if config.backbone]
    parts: dict[str, Any] = {
        "summary": summary,
        "manifest": manifest,
        "energy": energy_sentence(summary.energy_source),
        "advice": advice,
        "explorer": explorer_data(summary, folder),
        "looks": {m: (colour(i), MARKERS[marker(i)]) for i, m in enumerate(summary.methods)},
        "backbones": list({repr(backbone): backbone for backbone in backbones}.values()),
        "datasets": _datasets(manifest),
        "scripts": list(map(Markup, scripts)),
        "script_hashes": list(map(_hash, scripts)),
        "version": __version__,
        "mistakes": mistakes.Mistakes({}, 0, True),
        "tables": [],
        "pictures": [],
    }
    room = LIMIT - len(template.render(parts).encode())
    parts["mistakes"] = mistakes.fitted_mistakes(summary, folder, MISTAKES_SHARE * room)
    tables = [TABLES[name] for name in summary.tables if name not in mistakes.TABLES]
    parts["tables"] = fitted_tables(folder, tables, TABLES_SHARE * room)
    room = LIMIT - len(template.render(parts).encode())
    return template.render(parts | {"pictures": fitted_pictures(summary, folder, room)})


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
    templates.filters.update(brief=brief, counted=counted)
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
