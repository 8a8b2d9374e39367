"""How an episode reaches a method. None of this is inside the metered window."""

import pickle
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from carbonbench.core import media
from carbonbench.core.episode import Episode, class_key
from carbonbench.core.media_files import MediaFiles
from carbonbench.core.store import Store
from carbonbench.core.types import Queries, Support
from carbonbench.episodes.shift_settings import Shift
from carbonbench.harness.worker.messages import PackedEpisode
from carbonbench.study.data_specs import Draws
from carbonbench.study.specs import Cell


def pack_cell(cell: Cell) -> JsonValue:
    """In the supervisor: the cell for a worker, which learns of no shift but one it must apply."""
    hidden = {"shift": Shift(rotate=cell.draws.shift.rotate), "descriptions": {}}
    offline: Any = {"training": {"shift"}, "setup": {"memory": {"index": {"shift"}}}}
    offline["setup"]["members"] = {"__all__": dict(offline["setup"])}
    cell = cell.model_copy(update={"draws": cell.draws.model_copy(update=hidden)})
    packed = cell.model_dump(mode="json", exclude=offline | {"table": True, "members": True})
    return packed | {"members": list(map(pack_cell, cell.members))}


def pack(episode: Episode, with_memory: bool = False, draws: Draws | None = None) -> PackedEpisode:
    """In the supervisor: all that a method may know."""
    # Damage found here fails the job. In the worker it would count against the method.
    for name in episode.files.values():
        MediaFiles.of(Store()).read(name)
    support, queries = episode.as_seen()
    if draws and (described := draws.descriptions):
        own = {name: described[name] for name in episode.classes if name in described}
        support = replace(support, descriptions=own)
    if with_memory:
        keys = map(class_key, episode.true_classes or episode.classes)
        support = replace(support, class_keys=list(keys))
    return PackedEpisode(
        support=vars(support), queries=queries.inputs, files=episode.files, layout=episode.layout
    )


def unpack(message: PackedEpisode) -> tuple[Support, Queries]:
    """In the worker."""

    def seen(sent: list[Any]) -> list[Any]:
        if not message["files"]:
            return list(sent)
        files = MediaFiles.of(Store())
        return [media.as_seen(given, files.read(message["files"][given.content])) for given in sent]

    support = message["support"]
    support = support | {side: seen(support[side]) for side in ("inputs", "unlabelled")}
    return Support(**support), Queries(seen(message["queries"]))


def copied(support: Support, queries: Queries) -> tuple[Support, Queries]:
    """For the method, so that changing them cannot change how it is checked.

    The inputs themselves are shared: texts and rows cannot change, and no check looks at media.
    """
    fields = vars(support) | {"inputs": None, "unlabelled": None}
    inputs = {"inputs": list(support.inputs), "unlabelled": list(support.unlabelled)}
    return Support(**pickle.loads(pickle.dumps(fields)) | inputs), Queries(list(queries.inputs))


def shift_backbone(backbone: Any, draws: Draws) -> None:
    """In the worker, once: applies a shift that acts inside the model."""
    if backbone is not None and (rotation := draws.shift.rotate):
        backbone.rotate(rotation.angle, rotation.rank, rotation.layer, draws.seed)
