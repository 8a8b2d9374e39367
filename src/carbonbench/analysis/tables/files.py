"""Tables as CSV and LaTeX, in which a user's names stay text."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from carbonbench.analysis.summary import Section
from carbonbench.core.files import replacing, write_text
from carbonbench.report.latex import latex_text

_SCORES = "task method cost metric at value lo hi feasible rank_lo rank_hi guarantee"
# These are written even with no rows, so that a script can count on them.
ALWAYS = {
    "points": "task method config n failures utility utility_lo utility_hi pareto",
    "frontiers": "task costs scope method config certified",
    "scores": _SCORES,
    "overall": _SCORES,
    "pairs": "task cost metric at method_a method_b gap lo hi verdict",
    "ablations": "task method knob from to quantity change lo hi",
}
TITLES = {
    "points": "Each config's mean utility and costs",
    "leaderboard": "Each task's methods, best first",
    "scores": "Each method's scores and ranks",
    "pairs": "Paired gaps between methods (a - b)",
    "wins": "Budget ranges on which one method surely beats another",
    "crossings": "Where two frontiers surely cross",
    "frontiers": "Configs on a frontier",
    "dominance": "Dominated configs",
    "confusions": "Each config's commonest confusions",
    "worst_examples": "Each config's worst examples",
    "overall": "Scores across tasks",
    "overall_pairs": "Paired gaps across tasks",
    "backbone_scores": "Scores and ranks within each backbone",
    "backbone_pairs": "Paired gaps within each backbone",
    "strata": "Scores by regime, domain and severity",
    "strata_points": "Means by regime, domain and severity",
    "positions": "Means by position in a block, and amortised up to it",
    "gate": "Gates beside fixed policies and oracles",
    "gate_actions": "The share of each action that a gate takes",
    "gate_costs": "The parts of a gate's cost",
    "gate_strata": "Gates, task by task",
    "gate_scores": "What each shift score tells apart (AUC)",
    "gate_weights": "Gates under other cost weights",
    "proxy_weights": "The proxy cost's weights, declared and fitted",
    "ablations": "The change when one knob alone changes",
    "portfolio": "One config for each stratum, chosen on dev",
    "coverage": "A few configs that cover many episodes",
    "simulator_gate": "Simulated gates beside the true oracle",
    "simulator": "Simulated error, split into shift, estimation and optimisation",
    "one_off_costs": "Start-up and offline costs, and when they pay off",
    "communication": "Bytes and rounds, and what the busiest client and the server spent",
    "recall": "Each index's recall against its latency",
    "repeats": "The spread of repeated episodes, by its source",
    "rule_changes": "Verdicts that the other rule for failures would change",
}
# The tables that stand in a section of the page, and not among the rest.
SECTIONS: dict[str, Section] = {
    **{name: "gates" for name in TITLES if name.startswith("gate") or name == "simulator_gate"},
    "ablations": "ablations",
    "positions": "tracks",
    "communication": "tracks",
}
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*([\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NUMBER = re.compile(r"-?(inf|\d+\.?\d*(e[+-]?\d+)?)")


def table_paths(folder: Path, name: str) -> list[Path]:
    return [folder / "tables" / f"{name}.{suffix}" for suffix in ("csv", "tex")]


def write_table(
    folder: Path,
    name: str,
    rows: Sequence[Mapping[str, Any]],
    costs: Mapping[str, str] | None = None,
) -> list[Path]:
    """`costs` has their titles, which say the unit and whether energy was measured."""
    columns = _columns(rows) or ALWAYS[name].split()
    as_csv, as_latex = paths = table_paths(folder, name)
    with replacing(as_csv) as partial:
        partial.write_bytes(csv_text(rows, columns).encode())
    write_text(as_latex, latex_text(TITLES[name], columns, rows, costs or {}))
    return paths


def csv_text(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> str:
    # The writer quotes only the line ends that it writes itself, and a bare \r would start a row.
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(row.get(column)) for column in columns] for row in rows)
    return "".join(f"{line[:-2]}\n" for line in lines)


def _columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    shapes = dict.fromkeys(tuple(row) for row in rows)
    return list(dict.fromkeys(column for shape in shapes for column in shape))


def read_table(folder: Path, name: str) -> list[list[str]]:
    """The header and the rows, as text."""
    return read_csv(table_paths(folder, name)[0])


def read_csv(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [
            [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in row]
            for row in csv.reader(file)
        ]


def _csv_cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value + 0.0:.13g}"
    return "" if value is None else str(value)
