"""From a backbone's name to the loaded model. Only `load` may import torch."""

import pkgutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rapidfuzz.distance import OSA

from carbonbench.backbones.base import Backbone
from carbonbench.backbones.files import hub
from carbonbench.backbones.files.model_files import (
    content_hash,
    files_in,
    needed_files,
    read_kind,
    read_widths,
)
from carbonbench.backbones.files.recipe import read_recipe
from carbonbench.backbones.kinds import CONV4_WIDTHS, KINDS
from carbonbench.backbones.spec import OUTPUT, BackboneSpec, Runtime, rotated_block
from carbonbench.core.errors import UserError
from carbonbench.core.files import user_path
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.episodes.simulator_settings import MODELS
from carbonbench.metering.ledger import Ledger

if TYPE_CHECKING:
    from carbonbench.backbones.hosted.settings import Service

JOIN = "+"
_PIN_FORMAT = 2  # raise it when a pin holds something new
# The backbones that have no files, and the width of each of their blocks.
_BUILT_IN = {"tfidf": [], "identity": [], "conv4": CONV4_WIDTHS, "conv4-28": CONV4_WIDTHS}
_BUILT_IN |= {name: [] for name in ("standardised", *MODELS)}


def resolve(name: str, store: Store, revisions: Mapping[str, str] | None = None) -> BackboneSpec:
    """A built-in name, a folder, a Hugging Face `name[@revision]`, or `IMAGE + TEXT` of these."""
    if name in _BUILT_IN:
        return _spec(name, name.partition("-")[0], {"name": name}, [], _BUILT_IN[name])
    if name.startswith(("http://", "https://")):
        raise UserError(
            "A URL alone is no backbone.",
            "Write a hosted model as {api: URL, model: NAME, key_env: VARIABLE}.",
        )
    path = user_path(name)
    if name and path.is_dir():
        listing = files_in(path)
        kind = read_kind(name, path, listing)
        files = needed_files(name, kind, path, listing)
        read_recipe(path)  # refuses what cannot be followed, before any job
        identity = {"content": content_hash(path, files, store)}
        return _spec(name, kind, identity, files, read_widths(path))
    if JOIN in name and not name.startswith(JOIN):
        return _joined(name, store, revisions)
    if path.is_file() or name.startswith((".", "/", "~")):
        raise UserError(
            f"'{name}' is not a folder.",
            "Give the folder that holds the model's config.json, from the working directory.",
        )
    known = min(_BUILT_IN, key=lambda known: OSA.distance(name.lower(), known))
    if OSA.distance(name.lower(), known) <= 2:
        raise UserError(f"There is no backbone '{name}'.", f"Did you mean '{known}'?")
    revision = (revisions or {}).get(name)
    return _spec(name, **_pinned(f"{name}@{revision}" if revision else name, store))


def resolve_hosted(service: "Service") -> BackboneSpec:
    """The service is not asked."""
    spec = _spec(service.label, "hosted", service.identity, [], [])
    return replace(spec, service=service.model_dump(mode="json", exclude_defaults=True))


def _spec(
    name: str, kind: str, identity: dict[str, str], files: list[str], widths: list[int]
) -> BackboneSpec:
    known = KINDS[kind]
    offered = {key: n for key, n in known.capabilities.items() if widths or key != "rotate"}
    return BackboneSpec(
        name, kind, identity, offered, known.uses_torch, files, [known.modality], widths
    )


def _pinned(name: str, store: Store) -> dict[str, Any]:
    """A hub model as it was when this store first met it."""
    address = f"models/hub/{digest([name, _PIN_FORMAT])}"
    if remembered := store.recall(address):
        return remembered
    repository, _, revision = name.partition("@")
    snapshot = hub.inspect(repository, revision or None)
    folder = snapshot.folder
    kind = read_kind(name, folder, snapshot.listing)
    files = needed_files(name, kind, folder, snapshot.listing)
    identity = {"name": repository, "commit": snapshot.commit}
    if kind == "text_encoder":
        # An offline cache may lack the files that declare it, and so give other embeddings.
        identity["recipe"] = digest(asdict(read_recipe(folder)))
    pinned = {"kind": kind, "identity": identity, "files": files, "widths": read_widths(folder)}
    store.write(address, pinned)
    return pinned


def _joined(name: str, store: Store, revisions: Mapping[str, str] | None) -> BackboneSpec:
    # With spaces around the sign, a folder's name may hold one too.
    names = [part.strip() for part in name.split(f" {JOIN} " if f" {JOIN} " in name else JOIN)]
    fix = f"Write the image's encoder, then the text's: conv4 {JOIN} FacebookAI/roberta-base."
    if len(names) != 2 or not all(names):
        raise UserError(f"'{name}' is neither a folder nor two backbones.", fix)
    image, text = (resolve(part, store, revisions) for part in names)
    if image.modalities != ["image"]:
        raise UserError(f"'{image.name}' is not an image encoder.", fix)
    if text.kind != "text_encoder":
        raise UserError(f"'{text.name}' is not a pretrained text encoder.", fix)
    identity = {f"image {key}": value for key, value in image.identity.items()}
    identity |= {f"text {key}": value for key, value in text.identity.items()}
    if "content" in image.identity | text.identity:  # which makes a job check for later edits
        identity["content"] = digest(identity)
    # A change in either part's code changes these results too.
    offered = {
        key: version + image.capabilities[key] + text.capabilities[key]
        for key, version in KINDS["joined"].capabilities.items()
        if key in image.capabilities and key in text.capabilities
    }
    spec = _spec(name, "joined", identity, [], [])
    return replace(spec, capabilities=offered, parts=[image, text])


def check_rotation(spec: BackboneSpec, rank: int, layer: int | str | None) -> None:
    """Refuses a rotation that this backbone has no room for."""
    if "rotate" not in spec.capabilities:
        raise UserError(
            f"'{spec.name}' has no hidden layer of its own to rotate.",
            "Choose another backbone for the tasks with a `rotate` shift.",
        )
    if layer == OUTPUT and "embed" not in spec.capabilities:
        raise UserError(
            f"'{spec.name}' gives no embeddings, so there is no `{OUTPUT}` to rotate.",
            "Give a layer's number, or choose an encoder.",
        )
    for part in spec.parts or [spec]:
        depth = len(part.widths)
        if not 1 <= (block := rotated_block(layer, depth)) <= depth:
            raise UserError(
                f"'{part.name}' has no layer {layer} to rotate.", f"Choose one from 1 to {depth}."
            )
        if rank % 2 or not 2 <= rank <= part.widths[block - 1]:
            raise UserError(
                f"Layer {block} of '{part.name}' cannot be rotated at rank {rank}.",
                f"Choose an even rank from 2 to {part.widths[block - 1]}.",
            )


def is_fetched(spec: BackboneSpec) -> bool:
    if "commit" not in spec.identity:
        return all(map(is_fetched, spec.parts))
    return _cached_folder(spec) is not None


def check_access(spec: BackboneSpec) -> None:
    """Refuses a hosted model whose client or key is missing here."""
    if spec.service:
        from carbonbench.backbones.hosted import client, settings

        client.check_access(settings.Service.model_validate(spec.service))


def fetch(spec: BackboneSpec) -> None:
    for part in spec.parts or [spec]:
        if "commit" in part.identity:
            hub.download(part.identity["name"], part.identity["commit"], part.files)


def load(spec: BackboneSpec, runtime: Runtime, ledger: Ledger) -> Backbone:
    """Never touches the network."""
    cls = pkgutil.resolve_name(KINDS[spec.kind].loader)
    if spec.parts:
        return cls(spec, [load(part, runtime, ledger) for part in spec.parts], runtime, ledger)
    if spec.kind in _BUILT_IN or spec.service:
        return cls(spec, runtime, ledger)
    folder = _cached_folder(spec) if "commit" in spec.identity else user_path(spec.name)
    if folder is None or not folder.is_dir():
        raise UserError(
            f"The files of '{spec.name}' are not on this machine.",
            "Run the study again where they can be fetched, and share HF_HOME with the jobs.",
        )
    return cls(spec, folder, runtime, ledger)


def _cached_folder(spec: BackboneSpec) -> Path | None:
    return hub.cached(spec.identity["name"], spec.identity["commit"], spec.files)
