"""A per-episode log, with its optional columns filled in and its rows named for messages."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from carbonbench.analysis.reading.columns import (
    CONFIG,
    LABELS,
    PARTS,
    REQUIRED,
    TAKEN,
    UNUSED,
    cost_columns,
    named_costs,
)
from carbonbench.analysis.reading.disturbance import undisturbed
from carbonbench.analysis.reading.proxy_cost import has_parts, proxy_cost, weights_in_use
from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.results.columns import METERED
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.layout import LOG
from carbonbench.stats.settings import PROXY, Analysis, Proxy

DEFAULTS = {"task": "task", "split": "test", "config": "default", "status": "ok", "repeat": "0"}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Log:
    """The frame's index holds each row's number in the file, which calls it a `row_word`."""

    frame: pd.DataFrame
    path: Path
    row_word: str = "row"
    costs: tuple[str, ...] = ()
    proxy: Proxy | None = None  # the weights of its column, where that was derived

    def rows(self, mask: pd.Series) -> str:
        """Such as `rows 3, 9`."""
        numbers = self.frame.index[mask]
        return f"{self.row_word}{'s' if len(numbers) > 1 else ''} {listed(numbers)}"

    def refuse(self, mask: pd.Series, cause: str, fix: str, column: str | None = None) -> None:
        """Raises if `mask` holds anywhere. `cause` is a sentence less its place and full stop."""
        if not mask.any():
            return
        first = self.frame[mask].iloc[0]
        keys = [key for key in (*CONFIG, "episode") if key in first and pd.notna(first[key])]
        facts = [f"{key} {first[key]}" for key in keys if first[key] != DEFAULTS.get(key)]
        if column and pd.notna(first[column]):
            facts.insert(0, f"{column} {first[column]!s:.60}")
        detail = f" ({'first: ' if mask.sum() > 1 else ''}{', '.join(facts)})" if facts else ""
        raise UserError(f"{cause} in {self.rows(mask)}{detail}.", fix, self.path)


def log_of(results: ResultsFolder) -> Log:
    analysis = results.manifest.analysis  # first, since it tells whether this is a results folder
    return completed(Log(results.log(), results.path / LOG), analysis)


def completed(log: Log, analysis: Analysis) -> Log:
    """The log with labels as categories, numbers as floats, defaults filled in and costs found.

    A row that was not metered has no cost but the proxy, which is a count that no cache changes.
    """
    frame = log.frame.copy(deep=False)
    for column in REQUIRED:
        if column not in frame:
            raise UserError(
                f"The log has no '{column}' column; it has {listed(frame.columns, 12)}.",
                "Rename the column that holds it, or add one. "
                "A log needs `method`, `episode` and `utility`.",
                log.path,
            )
    if frame.empty:
        raise UserError("The log has no rows.", "Add one for each method and episode.", log.path)
    frame = frame.assign(**{column: np.nan for column in DEFAULTS if column not in frame})
    for column in frame.columns.intersection(LABELS):
        frame[column] = _as_labels(frame[column], column)
    frame[METERED] = metered = _metered(replace(log, frame=frame))
    if not metered.any():
        frame = frame.assign(**{c: np.nan for c in named_costs(analysis) if c not in frame})
    proxy = analysis.with_proxy_for([]).proxy if has_parts(frame) else None
    if proxy:
        proxy = weights_in_use(frame, proxy, log.path)
        frame[PROXY] = proxy_cost(frame, proxy)
    costs = cost_columns(frame, analysis)
    _require_costs(log, costs, analysis)
    parts = [f"{cost}_{part}" for cost in costs for part in PARTS]
    for column in frame.columns.intersection(["utility", *costs, *parts]):
        frame[column] = frame[column].astype(float)
        kept = column == "utility" or (proxy and column == PROXY)
        if not kept and (frame[column].notna() & ~metered).any():
            frame[column] = frame[column].where(metered)
    for name, terms in analysis.weighted_costs.items():
        frame[name] = sum(frame[cost] * (term.weight / term.scale) for cost, term in terms.items())
    frame = frame.assign(**undisturbed(frame))
    return replace(log, frame=frame, costs=tuple(costs), proxy=proxy)


def _metered(log: Log) -> pd.Series:
    """True where the log does not say."""
    cells = log.frame.get(METERED, pd.Series(True, log.frame.index))
    if cells.dtype == bool:
        return cells
    texts = cells.astype(object).map(cell_text, na_action="ignore").astype("str").fillna("true")
    truths = texts.str.strip().str.lower().map(_TRUTHS)
    fix = "Write false for an episode that ran for its utility alone, and true for the others."
    log.refuse(truths.isna(), f"'{METERED}' is neither true nor false", fix, METERED)
    return truths.astype(bool)


def _as_labels(cells: pd.Series, column: str) -> pd.Categorical:
    """An id reads the same whether it was stored as 3, 3.0 or "3".

    Categories, since grouping a million rows by text again and again is slow.
    """
    codes, distinct = pd.factorize(cells)
    texts = [cell_text(value) for value in distinct.tolist()]
    if column in ("split", "status", "track"):
        texts = [text.lower() for text in texts]
    # Among named tasks or splits, a blank is a mistake.
    default = None if column in ("task", "split") and any(texts) else DEFAULTS.get(column)
    # A null's code is -1, so it takes the last label.
    labels = pd.array([text or default for text in [*texts, ""]], dtype="str")
    return pd.Categorical(labels)[codes]


def cell_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True, default=str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _require_costs(log: Log, costs: list[str], analysis: Analysis) -> None:
    candidates = [name for name in log.frame if name not in (*LABELS, *UNUSED, "utility")]
    for location, cost in analysis.cost_references():
        setting = ".".join(["analysis", *map(str, location)])
        if cost in (*LABELS, *UNUSED, *TAKEN, "utility"):
            raise UserError(
                f"`{setting}` names '{cost}', which has another meaning in the tables.",
                "Give the cost's column another name.",
                log.path,
            )
        if cost not in costs:
            raise UserError(
                f"`{setting}` names the cost '{cost}', but the log has no such column of numbers.",
                suggest(cost, candidates),
                log.path,
            )
    for name in set(analysis.weighted_costs) & {*log.frame.columns, *LABELS, *TAKEN}:
        raise UserError(
            f"The weighted cost '{name}' has the name of a column.",
            "Rename it under `analysis.weighted_costs`.",
            log.path,
        )
