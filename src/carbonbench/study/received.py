"""The study in a results folder's records, made to run wherever that folder has been moved.

Its plug-ins are the recorded ones, its models are pinned, and its data is looked for and checked
by content. It may be another person's, so no code of it is imported until the user has agreed.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from carbonbench.backbones.kinds import KINDS
from carbonbench.core.cache import cache_folder
from carbonbench.core.config_file import ConfigFile
from carbonbench.core.errors import UserError, all_at_once
from carbonbench.core.files import user_path, write_text
from carbonbench.core.hashing import digest
from carbonbench.core.plugin_sources import importable
from carbonbench.core.plugins import is_built_in
from carbonbench.core.store import RESULTS, Store
from carbonbench.data.public.catalogue import catalogue
from carbonbench.episodes.settings import Sampling
from carbonbench.families.registry import FAMILIES
from carbonbench.results.layout import PLUGINS, rerun_name, study_folder
from carbonbench.results.manifest import Manifest
from carbonbench.study.kept_files import KeptFiles
from carbonbench.study.plan import Plan, PlannedTask
from carbonbench.study.reading import read_config

_WITH_CODE = ("methods", "memories", "gates")
# Under these keys, anything with a colon is imported.
_NAMING_CODE = ("method", "backbone", "selector", "score", "scores", "other_scores")
_DATA_PATHS = ("path", "test", "unlabelled", "root")
_PATHS_BESIDE_DATA = ("descriptions", "lists")  # which the readers look for there too
_PARTS = re.compile(r"(\s*\+\s*)")


class Received:
    """Give `adopt` to `read_config`. For an ordinary study it does nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.folder: Path | None = None
        self.suite: str | None = None  # that its study extended, which the records do not name
        # Each by the value that stands in the study. One that extends it may have replaced that.
        self._missing: dict[str, UserError] = {}
        self._code: dict[str, tuple[list[Path], KeptFiles]] = {}
        self._services: dict[str, str] = {}
        self._edited: list[Path] = []

    def adopt(self, file: ConfigFile) -> ConfigFile:
        if not (file.path and (folder := study_folder(file.path))):
            return file
        if "extends" in file.data:
            fix = "Remove it. A study of your own can extend this file."
            raise UserError("A recorded study extends nothing.", fix, file.place("extends"))
        self.folder, self._path, self._manifest = folder, file.path, Manifest.read(folder)
        self.suite = self._manifest.suite.suite if self._manifest.suite else None
        data = json.loads(json.dumps(file.data, default=str)) | {"name": rerun_name(folder)}
        self._revisions = _map(data.get("revisions")) | dict(_commits(self._manifest))
        data["revisions"] = self._revisions
        if self._manifest.format == 1:  # when every episode was metered
            data["protocol"] = {"metered": "all"} | _map(data.get("protocol"))
        for name, entry in _map(data.get("methods")).items():
            if ":" in name and not _map(entry).get("method"):
                data["methods"][name] = _map(entry) | {"method": name}
        for section in data.keys() & _WITH_CODE:
            entries = _map(data[section]).items()
            data[section] = {name: _changed(entry, self._knob) for name, entry in entries}
        for task in map(_map, _map(data.get("tasks")).values()):
            for role in task.keys() & {"dataset", "source"}:
                task[role] = _changed(task[role], self._data, "path")
            _unsay_defaults(task)
        return replace(file, data=data)

    def trust(self, data: Mapping[str, Any]) -> list[str]:
        """Returns what the user has thereby agreed to. It is remembered by its content."""
        powers, mark = self._powers(data)
        if powers:
            write_text(mark, "\n".join(powers))
        return powers

    def admit(self, data: Mapping[str, Any]) -> None:
        """Before anything that these settings name is imported."""
        if not self.folder:
            return
        used, (powers, mark) = _values(data), self._powers(data)
        with all_at_once(self._path) as report:
            for value in filter(used.__contains__, self._missing):
                report(self._missing[value])
            if powers and not mark.exists():
                each = "".join(f"\n    {power}" for power in powers)
                raise UserError(
                    f"The study in {self.folder} would, with your rights:{each}",
                    "\nNothing has run. Read those, and if you trust them add --trust-code, or "
                    "`trust_code=True` in Python.",
                )
        for value in filter(used.__contains__, self._code):
            self._edited += self._code[value][1].write(mend=False)

    def differences(self, plan: Plan) -> list[str]:
        """Other data or models stop the recorded study, and are warnings in one that extends it."""
        if not self.folder:
            return []
        if plan.folder.resolve() == self.folder.resolve():
            cause = f"This would overwrite {self.folder}, whose study it extends."
            raise UserError(cause, "Give it another `name`.", plan.file)
        found = list(dict.fromkeys([*self.other_data(plan.tasks), *self._other_models(plan)]))
        if found and plan.file and study_folder(Path(plan.file)):
            fix = (
                f"Put the original in its place. To name another path, or to go on with this one, "
                f"run a study of your own that says `extends: {self._path}`."
            )
            raise UserError("\n".join(found), fix)
        return list(dict.fromkeys([*found, *self._other_settings(plan)]))

    def _other_settings(self, plan: Plan) -> Iterator[str]:
        """Such as a later release brings."""
        there, manifest = f"in {self.folder}", self._manifest
        for name, task in plan.tasks.items():
            then = manifest.task(name)
            same_rows = then.dataset.content_hash == task.dataset.content_hash
            if same_rows and then.draws not in (None, task.pairing):
                yield f"The task '{name}' may have other episodes than it had {there}."
        recorded = {(c.method, c.config): c.knobs for c in manifest.configs}
        # A default may follow from the task, and the manifest holds that of a config's last run.
        for names, run in {(run.method, run.config): run for run in plan.runs}.items():
            for knob, was in recorded.get(names, {}).items():
                if (now := run.knobs.get(knob, was)) != was and knob not in run.cell.setup.knobs:
                    yield f"'{run.method}' had `{knob}: {was}` {there}, and its default is {now}."
        for method, files in plan.resources.items():
            if manifest.resources.get(method, files) != files:
                yield f"'{method}' reads other templates or files than it did {there}."
        for path in self._edited:
            yield f"{path} is an edited copy of a plug-in {there}. Delete it for the original."

    def other_data(self, tasks: Mapping[str, PlannedTask]) -> Iterator[str]:
        for name, task in tasks.items() if self.folder else ():
            then, now = self._manifest.task(name).dataset, task.dataset
            if task.pool.dataset and then.content_hash not in (None, now.content_hash):
                paths = " with ".join(d.path for d in (task.pool.dataset, task.pool.source) if d)
                how = f"it has {now.rows:,} rows, and that had {then.rows:,}"
                how = "its inputs, labels or groups differ" if now.rows == then.rows else how
                yield f"{paths} is not the data that {self.folder} was measured on: {how}."

    def _other_models(self, plan: Plan) -> Iterator[str]:
        recorded = {(c.method, c.config): c.backbone for c in self._manifest.configs}
        for run in plan.runs:
            then, now = recorded.get((run.method, run.config)), run.cell.setup.backbone
            if then and now and _weights(then.identity) != _weights(now.identity):
                own = " Its `files` belong in the working directory." * bool(now.plugins)
                yield f"'{now.name}' is not the model that {self.folder} was measured with.{own}"

    def _powers(self, data: Mapping[str, Any]) -> tuple[list[str], Path]:
        """What it would do with the user's rights, and the file that says that they agreed."""
        used = _values(data)
        code = {value: own for value, own in sorted(self._code.items()) if value in used}
        services = [text for url, text in sorted(self._services.items()) if url in used]
        files = dict.fromkeys(f"run {path}" for paths, _ in code.values() for path in paths)
        contents = [kept.folder.name for _, kept in code.values()]
        return [*files, *services], _mark([contents, services])

    def _knob(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):  # a hosted model
            url, variable = str(value["api"]), value.get("key_env")
            sent = f"the key in ${variable}" if variable else "no key"
            before = self._services.get(url, f"send the data to {url}")
            self._services[url] = before if sent in before else f"{before}, with {sent}"
            return value
        if key == "backbone" and value not in self._manifest.plugins:
            parts = _PARTS.split(value)
            parts[::2] = [self._plugin(p) if ":" in p else self._model(p) for p in parts[::2]]
            return "".join(parts)
        if (key in _NAMING_CODE and ":" in value) or ".py:" in value:
            return self._plugin(value)
        return self._found(value, "template") if value.lower().endswith(".toml") else value

    def _plugin(self, reference: str) -> str:
        assert self.folder
        where, _, name = reference.rpartition(":")
        if is_built_in(where):
            return reference
        last = where.rpartition("/")[2]
        module = last.removesuffix(".py")
        names = (f"{module}.py", f"{module}_plugin.py")  # the second if a library has its name
        copies = {}
        for folder in sorted((self.folder / PLUGINS).glob("*/")):
            # An older manifest does not say which folder is whose.
            is_its = self._manifest.plugins.get(reference, folder.name) == folder.name
            paths = sorted(folder.glob("*.py"))
            if is_its and any(path.name in names for path in paths):
                sources = {path.stem: path.read_bytes() for path in paths}
                if f"{module}_plugin" in sources and module not in sources:
                    sources[module] = sources.pop(f"{module}_plugin")
                kept = KeptFiles(self._store, importable(sources, last))
                copies[kept.folder] = paths, kept
        if len(copies) != 1:
            self._missing[reference] = UserError(
                f"{self.folder / PLUGINS} holds {'several files' if copies else 'nothing'} for "
                f"the plug-in {reference}.",
                f"Name its file in a study of your own that says `extends: {self._path}`.",
            )
            return reference
        ((folder, found),) = copies.items()
        self._code[local := f"{folder}/{last}:{name}"] = found
        return local

    def _model(self, name: str) -> str:
        if name in self._revisions or any(name in kind.names for kind in KINDS.values()):
            return name
        models = (c.backbone for c in self._manifest.configs if c.backbone)
        is_folder = any(name in _PARTS.split(model.name or "") for model in models)
        return self._found(name, "model's folder" if is_folder else None)

    def _data(self, key: str, value: Any) -> Any:
        is_path = key in (*_DATA_PATHS, *_PATHS_BESIDE_DATA)
        if not is_path or value in catalogue() or "://" in value:
            return value
        return self._found(value, "data" if key in _DATA_PATHS else None)

    def _found(self, written: str, needed_as: str | None) -> str:
        """In the folder, here, beside the folder, or where its study ran. Or else by its name."""
        assert self.folder
        path, above = user_path(written), Path(os.path.relpath(self.folder / ".."))
        ran_in = [Path(os.path.relpath(above / ".."))] * (above.resolve().name == RESULTS.name)
        for tail in (path, *[Path(path.name)] * bool(path.name)):
            for start in (self.folder, Path(), above, *ran_in):
                if (place := start / tail).exists():
                    # With ./ it is not taken for a public data set or a model on the hub.
                    return written if place == path else os.path.join(".", place)  # noqa: PTH118
        if needed_as:
            self._missing[written] = UserError(
                f"The {needed_as} '{written}' is not here, and a results folder does not hold it.",
                f"Get it from the study's author, and copy or link it to "
                f"{shlex.quote(str(self.folder / path.name))}. Or give its path in a study of "
                f"your own that says `extends: {self._path}`.",
            )
        return written


def trust(study: Path | Mapping[str, Any]) -> list[str]:
    """Lets the study of a results folder run that folder's code. Returns what that allows."""
    file = read_config(study, (received := Received(Store())).adopt)
    return [f"Trusted to {power}" for power in received.trust(file.data)]


def note_run_in(store: Store) -> None:
    with suppress(OSError):  # With a cache that is read-only, an export from elsewhere asks.
        write_text(_mark(str(store.root.resolve())), f"{store.root.resolve()}\n")


def has_run_in(store: Store) -> bool:
    """Whether this user has started a study there."""
    return _mark(str(store.root.resolve())).exists()


def _mark(trusted: object) -> Path:
    """In the user's cache, since a store may have come along with a results folder."""
    return cache_folder() / "trusted" / digest(trusted)


def _changed(value: Any, change: Callable[[str, Any], Any], key: str = "") -> Any:
    """With `change` applied to each text and each hosted model, under its nearest key."""
    if isinstance(value, list):
        return [_changed(item, change, key) for item in value]
    if isinstance(value, dict) and not (key == "backbone" and "api" in value):
        # A score is its name, or a map of that and its knobs.
        keys: dict[str, str] = {"name": key} if key in _NAMING_CODE else {}
        return {own: _changed(item, change, keys.get(own) or own) for own, item in value.items()}
    return change(key, value) if isinstance(value, str | dict) else value


def _unsay_defaults(task: dict[str, Any]) -> None:
    """The records fill in every default, and these two mean more once they are written."""
    family, usual = FAMILIES.get(str(task.get("family"))), Sampling()
    if family and task.get("dataset"):
        if not family.has_classes and task.get("ways") == usual.ways:
            del task["ways"]
        if task.get("small_classes") == usual.small_classes and not task.get("continual"):
            del task["small_classes"]


def _values(data: Any) -> set[str]:
    if isinstance(data, Mapping | list):
        items = data.values() if isinstance(data, Mapping) else data
        return set[str]().union(*map(_values, items))
    return {str(data), *_PARTS.split(str(data))}


def _commits(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """By each model's name as it was written. An older study records only the declared ones."""
    for model in filter(None, (config.backbone for config in manifest.configs)):
        for key in (key for key in model.identity if key.endswith("commit")):
            repository = model.identity.get(f"{key.removesuffix('commit')}name")
            for name in _PARTS.split(model.name or ""):
                if name.partition("@")[0] == repository:
                    yield name, str(model.identity[key])


def _weights(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Of several models, the whole's own `content` also covers what a release may change."""
    found = {key: own for key, own in identity.items() if key.endswith(("commit", "content"))}
    return {key: own for key, own in found.items() if key != "content"} or found


def _map(given: Any) -> dict[str, Any]:
    """What has the wrong form is left for validation to name."""
    return given if isinstance(given, dict) else {}
