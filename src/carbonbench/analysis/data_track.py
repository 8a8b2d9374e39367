"""The closed or the open track: that a log is of one alone, and what a reader must know of it."""

from collections.abc import Iterator
from typing import get_args

from carbonbench.analysis.reading.log import Log
from carbonbench.analysis.wording import joined
from carbonbench.core.errors import UserError
from carbonbench.results.manifest import Manifest, TrackInfo
from carbonbench.results.track_settings import DataTrack

COLUMN = "track"
_BUILT_IN = "carbonbench.methods."


def logged_track(log: Log) -> DataTrack | None:
    """A row that does not say is closed, as a study is. Other names for tracks are not ours."""
    if COLUMN not in log.frame:
        return None
    logged = log.frame[COLUMN]
    if (is_open := logged == "open").any():
        log.refuse(
            ~is_open,
            "The open and the closed track are never ranked together. This log is of the open one, "
            "except",
            "Analyse each track's rows apart, and set the two folders side by side with "
            "`carbonbench compare`.",
            COLUMN,
        )
    return next((name for name in get_args(DataTrack) if (logged == name).any()), None)


def check_track(log: Log, track: TrackInfo) -> None:
    if (logged := logged_track(log)) and track.data and logged != track.data:
        raise UserError(
            f"The log is of the {logged} track, but its study is declared {track.data}.",
            f"Declare the {logged} track, or run the study again.",
            log.path,
        )


def track_cautions(track: TrackInfo) -> Iterator[str]:
    if track.data != "open":
        return
    resources = [
        f"{r.name} (from {r.source}, licence {r.licence}"
        + (f", used by {joined(r.used_by)})" if r.used_by else ")")
        for r in track.resources
    ]
    uses = "; ".join(resources) or "resources that the log does not list"
    yield (
        "This study uses outside resources (the open track), so its results are not to be ranked "
        f"with those that use none: {uses}."
    )


def track_notes(manifest: Manifest) -> Iterator[str]:
    if manifest.track.data is None:
        yield "The log does not say whether its methods used outside resources (the open track)."
        return
    if manifest.track.data == "closed":
        yield (
            "No outside resources: a method may use its backbone, the task's own data and, to "
            "search a memory, the default encoder. What a backbone was pretrained on is not "
            "checked."
        )
    classes = {c.method: c.implementation for c in manifest.configs if c.implementation}
    if plugins := [method for method, name in classes.items() if not name.startswith(_BUILT_IN)]:
        yield f"What a plug-in uses is taken on its word: {joined(plugins)}."
