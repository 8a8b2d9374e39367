"""All that a method is built from, copied into a folder, and the method built from there.

An export fits the method that its own folder builds, so nothing outside it can be relied on.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from carbonbench.backbones import registry as backbones
from carbonbench.backbones.files import hub
from carbonbench.backbones.plugin import files_under
from carbonbench.backbones.spec import BackboneSpec
from carbonbench.core import artefacts
from carbonbench.core.files import user_path
from carbonbench.core.hashing import digest
from carbonbench.core.store import Store
from carbonbench.deploy import own_code
from carbonbench.deploy.manifest import ServiceAddress
from carbonbench.harness.launching.preparation import fetch_models
from carbonbench.harness.worker.building import assemble_method, stored_artefact
from carbonbench.metering.ledger import Ledger
from carbonbench.metering.profile import Profile
from carbonbench.methods.base import Method
from carbonbench.methods.common.knobs import BACKBONE, build_knobs
from carbonbench.methods.common.prompting import TEMPLATE
from carbonbench.methods.registry import BUILT_IN, inspect_method, load_method
from carbonbench.study.specs import Cell, Setup

SETUP, ARTEFACT, MEMORY = "setup.json", "artefact.safetensors", "memory.safetensors"
BACKBONES, KNOB_FILES, PLUGIN_FILES = "backbones", "knobs", "files"


class Parts(BaseModel):
    """`setup.json`. Its paths start from the folder."""

    setup: Setup
    family: str
    has_artefact: bool
    file_knobs: list[str]

    @classmethod
    def gather(cls, cell: Cell, folder: Path, with_backbone: bool) -> "Parts":
        setup, store = cell.setup, Store()
        if cell.training:
            (folder / ARTEFACT).write_bytes(stored_artefact(cell.training, store))
        if setup.memory:
            (folder / MEMORY).write_bytes(stored_artefact(setup.memory.index, store))
        files = _copy_knob_files(setup, folder)
        for knob, reference in own_code.plugin_knobs(setup).items():
            files[knob] = files.get(knob) or own_code.copy_code(reference, folder)
        method = setup.method
        if method not in BUILT_IN.values():
            method = own_code.copy_code(method, folder)
        fetch_models([setup])
        setup = _with_backbones(setup, lambda spec: _copy_backbone(spec, folder, with_backbone))
        return cls(
            setup=setup.model_copy(update={"method": method, "knobs": setup.knobs | files}),
            family=cell.family,
            has_artefact=bool(cell.training),
            file_knobs=[knob for knob, value in files.items() if "/" in value],
        )

    @classmethod
    def read(cls, folder: Path) -> "Parts":
        data = json.loads((folder / SETUP).read_bytes())
        data["setup"]["method"] = BUILT_IN.get(method := data["setup"]["method"], method)
        return cls.model_validate(data)

    def write(self, folder: Path) -> None:
        """A built-in method goes by its name, which outlasts a move of its module."""
        data, names = self.model_dump(mode="json"), {own: name for name, own in BUILT_IN.items()}
        data["setup"]["method"] = names.get(self.setup.method, self.setup.method)
        (folder / SETUP).write_text(json.dumps(data, indent=2) + "\n")

    def build(self, folder: Path, hardware: Profile, code: own_code.OwnCode) -> Method:
        """Set up, and not yet fitted. `code` must be active."""

        def located(spec: BackboneSpec) -> BackboneSpec:
            if spec.plugin:
                code.import_first(spec.plugin)
                paths = {name: str(folder / path) for name, path in spec.paths.items()}
                return replace(spec, plugin=_within(folder, spec.plugin), paths=paths)
            return replace(spec, name=str(folder / spec.name)) if is_included(spec) else spec

        setup = _with_backbones(self.setup, located)
        knobs = setup.knobs | {knob: f"{folder}/{setup.knobs[knob]}" for knob in self.file_knobs}
        setup = setup.model_copy(update={"knobs": knobs, "hardware": hardware})
        fetch_models([setup])
        for reference in (setup.method, *own_code.plugin_knobs(setup).values()):
            code.import_first(reference)
        cls = load_method(_within(folder, setup.method)).cls
        index = (folder / MEMORY).read_bytes() if setup.memory else None
        method = assemble_method(cls, setup, self.family, Ledger(), index)
        method.setup()
        if self.has_artefact:
            method.load_artefact(artefacts.decode((folder / ARTEFACT).read_bytes()))
        return method

    def drop_memory(self, folder: Path) -> None:
        """With an encoder that served it alone."""
        self.setup = self.setup.model_copy(update={"memory": None})
        (folder / MEMORY).unlink()
        used = {folder / spec.name for spec in single_models(self.setup)}
        for unused in set((folder / BACKBONES).glob("*")) - used:
            shutil.rmtree(unused)


def single_models(setup: Setup) -> list[BackboneSpec]:
    return [part for spec in setup.models for part in spec.parts or [spec]]


def service_of(setup: Setup) -> ServiceAddress | None:
    found = setup.hosted and setup.hosted.service
    return ServiceAddress(api=found["api"], key_env=found.get("key_env")) if found else None


def is_included(spec: BackboneSpec) -> bool:
    return bool(spec.files or spec.plugin) and "commit" not in spec.identity


def _within(folder: Path, reference: str) -> str:
    return f"{folder}/{reference}" if "/" in reference else reference


def _with_backbones(setup: Setup, change: Callable[[BackboneSpec], BackboneSpec]) -> Setup:
    def changed(spec: BackboneSpec | None) -> BackboneSpec | None:
        if spec and spec.parts:
            return replace(spec, parts=list(map(change, spec.parts)))
        return spec and change(spec)

    memory = setup.memory
    memory = memory and memory.model_copy(update={"encoder": changed(memory.encoder)})
    return setup.model_copy(update={"backbone": changed(setup.backbone), "memory": memory})


def _copy_backbone(spec: BackboneSpec, folder: Path, from_the_hub: bool) -> BackboneSpec:
    """A local folder or a converted model always, since nothing else could pin it."""
    source: Any
    if spec.plugin:
        return _copy_plugin(backbones.resolve(spec.plugin, Store()), folder)
    if spec.source:
        source = hub.folder_of(spec)
    elif is_included(spec):
        spec, source = backbones.resolve(spec.name, Store()), user_path(spec.name)
    elif spec.files and from_the_hub:
        source = hub.cached(spec.identity["name"], spec.identity["commit"], spec.files)
    else:
        return spec
    content = spec.identity.get("content") or digest(spec.identity)
    name = f"{BACKBONES}/{content}"
    files = [_copy_model_file(source, file, folder / name) for file in spec.files]
    return replace(spec, name=name, identity={"content": content}, files=files, source=None)


def _copy_plugin(spec: BackboneSpec, folder: Path) -> BackboneSpec:
    """Its files keep their own names, by which a loader may tell their format."""
    paths = {}
    for number, (name, path) in enumerate(spec.paths.items()):
        source = Path(path)
        paths[name] = f"{PLUGIN_FILES}/{spec.identity['content']}/{number}/{source.absolute().name}"
        for file in files_under(source):
            (target := folder / paths[name] / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / file, target)
    return replace(spec, plugin=own_code.copy_code(spec.plugin, folder), paths=paths)


def _copy_model_file(source: Path, file: str, target: Path) -> str:
    """Weights in torch's older format are a pickle, and become safetensors."""
    name = _as_safetensors(file)
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    if name == file:
        shutil.copyfile(source / file, target / name)
    elif file.endswith(".index.json"):
        index = json.loads((source / file).read_bytes())
        index["weight_map"] = {key: _as_safetensors(f) for key, f in index["weight_map"].items()}
        (target / name).write_text(json.dumps(index))
    else:
        import torch
        from safetensors.torch import save

        weights = torch.load(source / file, map_location="cpu", weights_only=True)
        apart = {key: weight.contiguous().clone() for key, weight in weights.items()}
        (target / name).write_bytes(save(apart, {"format": "pt"}))
    return name


def _as_safetensors(file: str) -> str:
    if "pytorch_model" not in file:
        return file
    return file.replace("pytorch_model", "model").replace(".bin", ".safetensors")


def _copy_knob_files(setup: Setup, folder: Path) -> dict[str, str]:
    """Only what the method declares as its `resources`. Returns each such knob's new value."""
    cls = inspect_method(setup.method).cls
    declared = cls.resources(build_knobs(cls, setup.knobs))
    contents = {value.encode() if isinstance(value, str) else value for value in declared.values()}
    moved = {}
    for knob, value in setup.knobs.items():
        if not (declared and isinstance(value, str) and value) or knob == BACKBONE:
            continue
        path, place = user_path(value), f"{KNOB_FILES}/{knob}"
        is_template = knob == TEMPLATE and value.lower().endswith(".toml")
        if is_template or (_is_file(path) and _holds_one_of(path, contents)):
            sources, moved[knob] = [path], f"{place}/{path.name}"
        elif sources := [path / name for name in declared if _is_file(path / name)]:
            moved[knob] = place
        for source in sources:
            (folder / place).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / place / source.name)
    return moved


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a knob's text may be too long for a path
        return False


def _holds_one_of(path: Path, contents: set[bytes]) -> bool:
    content = path.read_bytes()
    return content in contents or content.replace(b"\r\n", b"\n") in contents
