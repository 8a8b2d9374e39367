"""`report.html`: one file that needs no network."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from carbonbench.core.errors import UserError
from carbonbench.core.files import write_text
from carbonbench.core.version import __version__
from carbonbench.harness.manifest import Manifest
from carbonbench.report.figure_files import figure_paths
from carbonbench.report.palette import colour
from carbonbench.report.summary import Summary
from carbonbench.report.table_files import TITLES, read_table
from carbonbench.report.wording import amount, percent

NAME = "report.html"
MAX_ROWS = 300
# Columns whose cells are names, even when they look like numbers.
NAMES = re.compile(
    r"tasks?|gate|policy|costs?|scope|level|stratum|knob|backbone|winner|loser|better_.+|(by_|against_)?(method.*|config)"
)


@dataclass(frozen=True)
class _Table:
    name: str
    title: str
    header: list[str]
    rows: list[list[str]]
    length: int


def write_page(summary: Summary, manifest: Manifest, folder: Path) -> Path:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(amount=_known, percent=percent, prose=_prose, fact=_fact)
    drawings = [*summary.charts, *summary.plots]
    try:
        images = [png.read_bytes() for png, _ in figure_paths(folder, drawings)]
        tables = [_table(folder, name) for name in summary.tables]
    except FileNotFoundError as error:
        raise UserError(
            "This part of the report is missing.", "Run the study again.", error.filename
        ) from None
    encoded = (base64.b64encode(image).decode() for image in images)
    figures = list(zip(drawings, encoded, strict=True))
    backbones = [config.backbone for config in manifest.configs if config.backbone]
    page = templates.get_template("report.html").render(
        summary=summary,
        manifest=manifest,
        figures=figures[: len(summary.charts)],
        plots=figures[len(summary.charts) :],
        tables=[table for table in tables if table.rows],
        colours={method: colour(index) for index, method in enumerate(summary.methods)},
        most_rows=MAX_ROWS,
        backbones=list({repr(backbone): backbone for backbone in backbones}.values()),
        version=__version__,
    )
    write_text(folder / NAME, page)
    return folder / NAME


def _table(folder: Path, name: str) -> _Table:
    """An interval shares its value's cell, and columns that are empty throughout are dropped."""
    header, *rows = read_table(folder, name)
    records = [dict(zip(header, row, strict=True)) for row in rows[:MAX_ROWS]]
    ends = {c: (f"{c}_lo", f"{c}_hi") for c in header if f"{c}_lo" in header}
    ends |= {c: ("lo", "hi") for c in header if c in ("value", "gap", "change")}
    hidden = {end for pair in ends.values() for end in pair} | {"knobs"}
    hidden |= {f"{c}_{part}" for c in ends for part in ("guarantee", "adapt", "infer")}
    shown = [c for c in header if c not in hidden and any(record[c] for record in records)]

    def cell(record: dict[str, str], column: str) -> str:
        text = record[column]
        if text and column in ends:
            low, high = (_number(record[end]) for end in ends[column])
            return f"{_number(text)} [{low}, {high}]"
        is_name = NAMES.fullmatch(column) or (name == "ablations" and column in ("from", "to"))
        return text if is_name else _number(text)

    cells = [[cell(record, column) for column in shown] for record in records]
    return _Table(name, TITLES[name], shown, cells, len(rows))


def _number(text: str) -> str:
    try:
        return amount(float(text))
    except ValueError:
        return text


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
        return ", ".join(
            f"{key} ({_fact(item)})" if isinstance(item, dict) else f"{key}: {_fact(item)}"
            for key, item in shown.items()
        )
    if isinstance(value, list):
        return ", ".join(map(_fact, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
