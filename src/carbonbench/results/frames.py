"""A results folder as DataFrames for a notebook, with no JSON in strings."""

import json
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa

from carbonbench.core.episode import Episode
from carbonbench.core.errors import UserError
from carbonbench.core.inputs import Media
from carbonbench.families.registry import FAMILIES
from carbonbench.results import layout
from carbonbench.results.columns import LOG_SCHEMA, METERED
from carbonbench.results.folder import ResultsFolder
from carbonbench.results.log_rows import DeclaredShots
from carbonbench.results.records import RecordedPrediction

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
        return frame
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
    episodes = {(e.task, e.split, e.index): e.queries_only() for e in results.examples(**places)}
    rows = [
        (*(getattr(given, name) for name in _NAMES), *query)
        for given in results.predictions(False, **equal)
        for query in _queries(results, episodes[given.task, given.split, given.episode], given)
    ]
    frame = pd.DataFrame(rows, columns=[*_NAMES, *_OF_A_QUERY])
    if frame["text"].isna().all():  # It is what goes with an image.
        del frame["text"]
    return _with_whole_numbers(frame.merge(_shapes(results, **places), how="left"))


def _queries(
    results: ResultsFolder, episode: Episode, given: RecordedPrediction
) -> Iterator[tuple[object, ...]]:
    """Classes go by their true names, and an image or a clip by its path."""
    family = FAMILIES[str(results.manifest.tasks[given.task].family)]
    classes = episode.true_classes or episode.classes
    for at, (name, stored, truth) in enumerate(episode.queries):
        shown: tuple[object, str | None] = stored, None
        if isinstance(stored, Media):
            shown = str(results.media.root / episode.files[stored.content]), stored.text or None
        prediction = family.named(given.labels[at], classes) if given.labels else None
        scores = dict(zip(classes, given.scores[at], strict=True)) if given.scores else None
        yield name, *shown, family.named(truth, classes), prediction, scores


def _shapes(results: ResultsFolder, **equal: object) -> pd.DataFrame:
    """Each episode's `ways` and `shots`, which an older log lacks."""
    tasks = results.config.get("tasks", {})
    rows = []
    for own in results.examples(**equal):
        ways, declared = len(own.queries_only().classes), DeclaredShots(**tasks.get(own.task, {}))
        shots = declared.in_episode(ways, len(own.support_labels()))
        rows.append((own.task, own.split, own.index, ways or None, shots))
    return pd.DataFrame(rows, columns=[*_PLACE, "ways", "shots"])


def _with_whole_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Beside a null, pandas would hold them as floats."""
    whole = [own.name for own in LOG_SCHEMA if own.type == pa.int64() and own.name in frame]
    return frame.astype({name: "Int64" if frame[name].hasnans else "int64" for name in whole})
