"""A results folder as DataFrames for a notebook, with no JSON in strings."""

import json
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Media, Stored
from carbonbench.families.registry import FAMILIES
from carbonbench.results import layout
from carbonbench.results.columns import LOG_SCHEMA, METERED
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.log_rows import DeclaredShots
from carbonbench.results.records import RecordedEpisode, RecordedPrediction

_PLACE = ("task", "split", "episode")
_NAMES = ("task", "split", "method", "config", "episode", "repeat", "status")
_OF_A_QUERY = ("id", "input", "text", "label", "prediction", "scores")


def episodes_frame(results: ResultsFolder) -> pd.DataFrame:
    """The log. Another tool's, as `analyze` keeps it, may lack any column or have its own types."""
    frame = results.log().reset_index(drop=True)
    if "knobs" in frame:
        parsed = {text: _knobs(text, results) for text in frame["knobs"].dropna().unique()}
        frame["knobs"] = [dict(parsed.get(text, {})) for text in frame["knobs"]]
    if not results.manifest.totals:  # not written by a run
        return frame[results.log_columns()]
    if "ways" not in frame and results.has(layout.EXAMPLES):
        frame = frame.merge(_shapes(results), how="left")
    if "fast_paths" not in frame:
        frame["fast_paths"] = True
    frame[METERED] = frame.pop(METERED)  # last, whatever an older log lacked
    frame["flags"] = [text.split(",") if pd.notna(text) else [] for text in frame["flags"]]
    frame["severity"] = frame["severity"].astype(float)  # which `analyze` keeps as a label
    frame["started"] = pd.to_datetime(frame["started"], format="ISO8601")
    return _with_whole_numbers(frame)


def _knobs(text: str, results: ResultsFolder) -> dict[str, object]:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError):
        cause, fix = f"The knobs {text!r:.60} are not a JSON object.", 'Write them as {"rank": 8}.'
        raise UserError(cause, fix, results.path / layout.LOG) from None


def predictions_frame(results: ResultsFolder, **equal: object) -> pd.DataFrame:
    """One row a query. After a failure, its prediction is null."""
    places = {name: equal[name] for name in _PLACE if name in equal}
    asked = {(e.task, e.split, e.index): _Queries(results, e) for e in results.examples(**places)}
    names, sizes = [], []
    columns: dict[str, list[object]] = {name: [] for name in _OF_A_QUERY}
    for given in results.predictions(False, **equal):
        queries = asked[given.task, given.split, given.episode]
        names.append([getattr(given, name) for name in _NAMES])
        sizes.append(len(queries.shown[0]))
        for column, values in zip(columns.values(), queries.answered(given), strict=True):
            column += values
    if not any(columns["text"]):  # It is what goes with an image.
        del columns["text"]
    runs = pd.DataFrame(names, columns=list(_NAMES)).merge(_shapes(results, **places), how="left")
    frame = _with_whole_numbers(runs).loc[runs.index.repeat(sizes)].reset_index(drop=True)
    return frame.assign(**columns)[[*_NAMES, *columns, "ways", "shots"]]


class _Queries:
    """Classes go by their true names, and an image or a clip by its path."""

    def __init__(self, results: ResultsFolder, recorded: RecordedEpisode) -> None:
        head, (rows, truth) = recorded.head(), recorded.side("queries")
        self._named = FAMILIES[str(results.manifest.tasks[recorded.task].family)].named
        self._classes = head.true_classes or head.classes

        def shown(stored: Stored) -> tuple[object, str | None]:
            if isinstance(stored, Media):
                return str(results.media.root / head.files[stored.content]), stored.text or None
            return stored, None

        inputs, texts = zip(*(shown(row.input) for row in rows), strict=True)
        self.shown = [row.id for row in rows], inputs, texts, self._names(truth)

    def answered(self, given: RecordedPrediction) -> tuple[Sequence[object], ...]:
        nothing = [None] * len(self.shown[0])
        scores = [dict(zip(self._classes, row, strict=True)) for row in given.scores or ()]
        return *self.shown, self._names(given.labels or []) or nothing, scores or nothing

    def _names(self, labels: list[object]) -> list[object]:
        return [self._named(label, self._classes) for label in labels]


def _shapes(results: ResultsFolder, **equal: object) -> pd.DataFrame:
    """Each episode's `ways` and `shots`, which an older log lacks."""
    tasks = results.config.get("tasks", {})
    declared = {name: DeclaredShots(**tasks.get(name, {})) for name in results.manifest.tasks}
    rows = []
    for own in results.examples(**equal):
        ways = len(own.head().classes)
        shots = declared[own.task].in_episode(ways, len(own.support_labels()))
        rows.append((own.task, own.split, own.index, ways or None, shots))
    return pd.DataFrame(rows, columns=[*_PLACE, "ways", "shots"])


def _with_whole_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Beside a null, pandas would hold them as floats."""
    whole = [own.name for own in LOG_SCHEMA if own.type == pa.int64() and own.name in frame]
    return frame.astype({name: "Int64" if frame[name].hasnans else "int64" for name in whole})
