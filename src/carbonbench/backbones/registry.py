"""From a backbone's name to the loaded model, by `kinds.KINDS`. Only `load` may import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib import import_module
from typing import TYPE_CHECKING

from rapidfuzz.distance import OSA

from carbonbench.backbones.base import Backbone
from carbonbench.backbones.files import hub
from carbonbench.backbones.files.model_files import ModelFiles, content_hash, files_in
from carbonbench.backbones.kinds import KINDS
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
    """A built-in name, a folder, a Hugging Face `name[@revision]`, or `IMAGE + TEXT` of these."""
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
        spec = _recognised(ModelFiles(name, path, files_in(path)))
        # Its content covers its recipe.
        return replace(spec, identity={"content": content_hash(path, spec.files, store)})
    if JOIN in name and not name.startswith(JOIN):
        return _joined(name, store, revisions)
    if path.is_file() or name.startswith((".", "/", "~")):
        raise UserError(
            f"'{name}' is not a folder.",
            "Give the folder that holds the model's config.json, from the working directory.",
        )
    known = min(built_in, key=lambda known: OSA.distance(name.lower(), known))
    if OSA.distance(name.lower(), known) <= 2:
        raise UserError(f"There is no backbone '{name}'.", f"Did you mean '{known}'?")
    revision = (revisions or {}).get(name)
    return replace(_pinned(f"{name}@{revision}" if revision else name, store), name=name)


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
        spec = _recognised(ModelFiles(name, snapshot.folder, snapshot.listing))
        # An offline cache may lack the files that declare a recipe, and so give other embeddings.
        identity = {"name": repository, "commit": snapshot.commit, **spec.identity}
        pin = {"kind": spec.kind, "identity": identity, "files": spec.files, "widths": spec.widths}
        store.write(address, pin)
    return _spec(name, **pin)


def _joined(name: str, store: Store, revisions: Mapping[str, str] | None) -> BackboneSpec:
    # With spaces around the sign, a folder's name may hold one too.
    names = [part.strip() for part in name.split(f" {JOIN} " if f" {JOIN} " in name else JOIN)]
    fix = f"Write the image's encoder, then the text's: conv4 {JOIN} FacebookAI/roberta-base."
    if len(names) != 2 or not all(names):
        raise UserError(f"'{name}' is neither a folder nor two backbones.", fix)
    image, text = (resolve(part, store, revisions) for part in names)
    if not _is_torch_encoder(image, "image"):
        raise UserError(f"'{image.name}' is not an image encoder.", fix)
    if not _is_torch_encoder(text, "text"):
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
    return replace(_spec(name, "joined", identity), capabilities=offered, parts=[image, text])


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


def is_fetched(spec: BackboneSpec) -> bool:
    if "commit" not in spec.identity:
        return all(map(is_fetched, spec.parts))
    return hub.cached(spec.identity["name"], spec.identity["commit"], spec.files) is not None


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
    return class_of(spec.kind)(spec, runtime, ledger)


def class_of(kind: str) -> type[Backbone]:
    module, _, name = KINDS[kind].cls.partition(":")
    return getattr(import_module(module, __package__), name)
