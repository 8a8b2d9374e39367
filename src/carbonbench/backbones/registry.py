"""From a backbone's name to the loaded model, by `kinds.KINDS`. Only `load` may import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rapidfuzz.distance import OSA

from carbonbench.backbones.base import Backbone
from carbonbench.backbones.files import hub
from carbonbench.backbones.files.model_files import ModelFiles, content_hash, files_in
from carbonbench.backbones.files.prefixes import asked_prefix, family_prefix
from carbonbench.backbones.kinds import KINDS
from carbonbench.backbones.plugin import files_under, find_file, inspect_backbone
from carbonbench.backbones.spec import OUTPUT, BackboneSpec, Runtime, rotated_block
from carbonbench.core.errors import UserError
from carbonbench.core.files import user_path
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.metering.ledger import Ledger

if TYPE_CHECKING:
    from carbonbench.backbones.hosted.settings import Service

JOIN = "+"
_PIN_FORMAT = 2  # raise it when a pin holds something new


def resolve(name: str, store: Store, revisions: Mapping[str, str] | None = None) -> BackboneSpec:
    """A built-in name, a folder, a plug-in, a hub's `name[@revision]`, or several with `+`."""
    built_in = {known: kind for kind, entry in KINDS.items() for known in entry.names}
    if kind := built_in.get(name):
        return _spec(name, kind, {"name": name}, widths=KINDS[kind].widths)
    if name.startswith(("http://", "https://")):
        raise UserError(
            "A URL alone is no backbone.",
            "Write a hosted model as {api: URL, model: NAME, key_env: VARIABLE}.",
        )
    path = user_path(name)
    if name and path.is_dir():
        spec = _recognised(model := ModelFiles(name, path, files_in(path)))
        # Its content covers its recipe.
        spec = replace(spec, identity={"content": content_hash(path, spec.files, store)})
        return _prefixed(spec, asked_prefix(model, path.resolve().name))
    if is_plugin(name):
        return _plugged(name, store)
    if JOIN in name and not name.startswith(JOIN):
        return _joined(name, store, revisions)
    if name.endswith(".py"):
        raise UserError(f"'{name}' names no class.", f'Write a plug-in as "{name}:Class".')
    if path.is_file() or name.startswith((".", "/", "~")):
        raise UserError(
            f"'{name}' is not a folder.",
            "Give the folder that holds the model's config.json, from the working directory.",
        )
    known = min(built_in, key=lambda known: OSA.distance(name.lower(), known))
    if OSA.distance(name.lower(), known) <= 2:
        raise UserError(f"There is no backbone '{name}'.", f"Did you mean '{known}'?")
    revision = (revisions or {}).get(name)
    pinned = f"{name.partition('@')[0]}@{revision}" if revision else name
    return replace(_pinned(pinned, store), name=name)


def is_plugin(name: str) -> bool:
    """Whether it names one class, as `file.py:Class` or `module:Class`."""
    where, _, last = name.rpartition(":")
    return bool(where) and last.isidentifier() and (JOIN not in name or user_path(where).is_file())


def resolve_hosted(service: "Service") -> BackboneSpec:
    """The service is not asked."""
    spec = _spec(service.label, "hosted", service.identity)
    return replace(spec, service=service.model_dump(mode="json", exclude_defaults=True))


def _spec(
    name: str,
    kind: str,
    identity: dict[str, str],
    files: Sequence[str] = (),
    widths: Sequence[int] = (),
) -> BackboneSpec:
    known = KINDS[kind]
    offered = {key: n for key, n in known.capabilities.items() if widths or key != "rotate"}
    return BackboneSpec(
        name, kind, identity, offered, known.uses_torch, [*files], [known.modality], [*widths]
    )


def _plugged(reference: str, store: Store) -> BackboneSpec:
    cls = (found := inspect_backbone(reference)).cls
    paths = {name: find_file(name, reference) for name in cls.files}
    hashes = [content_hash(path, files_under(path), store) for path in paths.values()]
    identity = {"code": found.code, "content": digest([found.code, hashes])}
    return replace(
        _spec(reference, "plugin", identity),
        uses_torch=bool(cls.needs_device),
        modalities=[cls.modality],
        plugin=reference,
        paths={name: str(path) for name, path in paths.items()},
    )


def _recognised(model: ModelFiles) -> BackboneSpec:
    """Its identity holds only its recipe, if its kind has one."""
    for kind, entry in reversed(KINDS.items()):
        if entry.recognises(model):
            files = entry.loads(model)
            recipe = {"recipe": digest(asdict(entry.recipe(model.folder)))} if entry.recipe else {}
            return _spec(model.name, kind, recipe, files, model.widths())
    raise model.refusal()


def _pinned(name: str, store: Store) -> BackboneSpec:
    """A hub model as it was when this store first met it."""
    address = f"models/hub/{digest([name, _PIN_FORMAT])}"
    if not (pin := store.recall(address)):
        repository, _, revision = name.partition("@")
        snapshot = hub.inspect(repository, revision or None)
        spec = _recognised(model := ModelFiles(name, snapshot.folder, snapshot.listing))
        spec = _prefixed(spec, asked_prefix(model, repository))
        # An offline cache may lack the files that declare a recipe, and so give other embeddings.
        identity = {"name": repository, "commit": snapshot.commit, **spec.identity}
        pin = {"kind": spec.kind, "identity": identity, "files": spec.files, "widths": spec.widths}
        store.write(address, pin)
    # An earlier release's pin holds no prefix.
    identity = pin["identity"]
    return _prefixed(_spec(name, **pin), identity.get("prefix") or family_prefix(identity["name"]))


def _prefixed(spec: BackboneSpec, prefix: str) -> BackboneSpec:
    if not prefix or spec.kind != "text_encoder":
        return spec
    return replace(spec, prefix=prefix, identity=spec.identity | {"prefix": prefix})


def _joined(name: str, store: Store, revisions: Mapping[str, str] | None) -> BackboneSpec:
    # With spaces around the sign, a folder's name may hold one too.
    names = [part.strip() for part in name.split(f" {JOIN} " if f" {JOIN} " in name else JOIN)]
    fix = (
        f"Write the image's encoder, then the text's: conv4 {JOIN} FacebookAI/roberta-base. "
        "Or write several pretrained text encoders, to average them."
    )
    neither = UserError(f"'{name}' is neither a folder nor two backbones.", fix)
    if not all(names):
        raise neither
    parts = [resolve(part, store, revisions) for part in names]
    if all(part.modalities == ["text"] for part in parts):
        if unfit := [p.name for p in parts if not (p.has_model and "embed" in p.capabilities)]:
            raise UserError(f"'{unfit[0]}' is not a pretrained text encoder.", fix)
        return averaged(name, parts)
    if own := next((part for part in parts if part.plugin), None):
        cause = f"The plug-in '{own.name}' cannot be joined to a backbone of other inputs."
        raise UserError(cause, 'Read both in one plug-in, with `modality = "image_text"`.')
    if len(parts) != 2:
        raise neither
    image, text = parts
    if not _is_torch_encoder(image, "image"):
        raise UserError(f"'{image.name}' is not an image encoder.", fix)
    if not _is_torch_encoder(text, "text"):
        raise UserError(f"'{text.name}' is not a pretrained text encoder.", fix)
    return _made_of(name, "joined", {"image": image, "text": text})


def averaged(name: str, parts: Sequence[BackboneSpec]) -> BackboneSpec:
    return _made_of(name, "averaged", {str(at): part for at, part in enumerate(parts, 1)})


def _made_of(name: str, kind: str, roles: Mapping[str, BackboneSpec]) -> BackboneSpec:
    parts = list(roles.values())
    identity = {
        f"{role} {key}": value
        for role, part in roles.items()
        for key, value in part.identity.items()
    }
    if any("content" in part.identity for part in parts):  # which makes a job check for later edits
        identity["content"] = digest(identity)
    # A change in any part's code changes these results too.
    offered = {
        key: version + sum(part.capabilities[key] for part in parts)
        for key, version in KINDS[kind].capabilities.items()
        if all(key in part.capabilities for part in parts)
    }
    spec, uses_torch = _spec(name, kind, identity), any(part.uses_torch for part in parts)
    return replace(spec, capabilities=offered, uses_torch=uses_torch, parts=parts)


def _is_torch_encoder(spec: BackboneSpec, modality: str) -> bool:
    return spec.modalities == [modality] and {"embed", "trainable"} <= spec.capabilities.keys()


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


def is_edited(spec: BackboneSpec) -> bool:
    """Whether a folder or a plug-in no longer holds what its identity stands for."""
    folders = (part for part in spec.parts or [spec] if "content" in part.identity)
    return any(
        resolve(part.name, Store()).identity["content"] != part.identity["content"]
        for part in folders
    )


def is_fetched(spec: BackboneSpec) -> bool:
    if "commit" not in spec.identity:
        return all(map(is_fetched, spec.parts))
    return hub.cached(spec.identity["name"], spec.identity["commit"], spec.files) is not None


def check_access(spec: BackboneSpec) -> None:
    """Refuses a model whose library, or a hosted one whose client or key, is missing here."""
    for part in spec.parts or [spec]:
        if (extra := KINDS[part.kind].extra) and find_spec(extra) is None:
            raise UserError(
                f"'{part.name}' needs {extra}, which is not installed.",
                f"Install the extra, from a checkout of CarbonBench: pip install '.[{extra}]'.",
            )
    if spec.service:
        from carbonbench.backbones.hosted import client, settings

        client.check_access(settings.Service.model_validate(spec.service))


def fetch(spec: BackboneSpec) -> None:
    for part in spec.parts or [spec]:
        if "commit" in part.identity:
            hub.download(part.identity["name"], part.identity["commit"], part.files)


def load(spec: BackboneSpec, runtime: Runtime, ledger: Ledger) -> Backbone:
    """Never touches the network."""
    return class_of(spec.kind)(spec, runtime, ledger)


def class_of(kind: str) -> type[Backbone]:
    module, _, name = KINDS[kind].cls.partition(":")
    return getattr(import_module(module, __package__), name)
