"""A class that a caller gives, under a name by which a study can load it."""

import hashlib
import inspect
import io
import os
import pickle
import sys
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, TypeVar

from carbonbench.api.cell_source import MAIN, CellSource, definitions_at, own_function
from carbonbench.core.errors import UserError
from carbonbench.core.plugin_sources import importable, is_users, local_sources
from carbonbench.core.plugins import forgetting_modules, import_module
from carbonbench.core.store import Store
from carbonbench.study.kept_files import KeptFiles

_FILE = "from_notebook.py"


def in_this_process(cls: type) -> str:
    """The very class, with its globals, so that a debugger and a traceback show its cell."""
    module = sys.modules.setdefault(name := f"class_{id(cls):x}", ModuleType(name))
    setattr(module, cls.__name__, cls)
    return f"{name}:{cls.__name__}"


def in_any_process(cls: type) -> str:
    """Its own file, or else one in the store that is written from its cells."""
    if cls.__qualname__ != cls.__name__:
        raise UserError(
            f"{cls.__qualname__} is defined within a function or a class, where other processes "
            "cannot reach it.",
            "Define it at the top level, and make what varies a knob.",
        )
    where = _written(cls) if cls.__module__ == MAIN else _home(cls.__module__)
    return f"{where}:{cls.__name__}"


def _home(module: str) -> str:
    """With its folder, since other processes do not see changes to `sys.path`."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not (file and is_users(module)):
        return module
    path = Path(os.path.relpath(file))
    if not (depth := module.count(".") + (path.stem == "__init__")):
        return str(path)
    return str(path.parents[depth] / module)


def _written(cls: type) -> Path:
    source = CellSource(cls)
    with TemporaryDirectory() as folder, forgetting_modules():
        Path(folder, _FILE).write_text(source.text, encoding="utf-8")
        try:
            module = import_module(f"{folder}/{_FILE}")
        except UserError as error:
            cause = f"{cls.__name__} cannot be made again from its cells. {error.cause}"
            fix = f"Run them again in order. They were read as:\n\n{source.text}"
            raise UserError(cause.replace(f"{folder}/", ""), fix) from None
        for name, value in source.made.items():
            _check_alike(cls.__name__, name, value, module)
        sources = local_sources(module)
    sources[Path(_FILE).stem] = sources.pop(module.__name__)
    (kept := KeptFiles(Store(), importable(sources, _FILE))).write()
    return kept.folder / _FILE


def _check_alike(user: str, name: str, value: Any, module: ModuleType) -> None:
    """Or else a study would run something other than what the notebook holds, in silence."""
    expected = _Likeness(MAIN).of(value)
    if expected and expected == _Likeness(module.__name__).of(getattr(module, name, None)):
        return
    if inspect.isclass(value) or own_function(value):
        raise UserError(
            f"`{name}` is not what its cell would define now: it, or something that it was made "
            "from, has changed since.",
            "Run that cell again, with any later change written into it.",
        )
    raise UserError(
        f"{user} uses `{name}`, and the line that made it does not give the same "
        f"{type(value).__name__} again, so other processes cannot have it.",
        "Make or load it in the class's `setup`, or a backbone's `load`.",
    )


class _Likeness(pickle.Pickler):
    """A hash of a value, in which a module's own classes and functions stand as their content."""

    def __init__(self, module: str) -> None:
        super().__init__(content := io.BytesIO())
        self._module, self._content, self._seen = module, content, set[int]()
        self.fast = True  # With no memo, equal strings count as the same.

    def of(self, value: Any) -> str | None:
        try:
            self.dump(value)
        except Exception:  # whatever an object's own pickling raises
            return None
        return hashlib.sha256(self._content.getvalue()).hexdigest()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, ModuleType | TypeVar):
            return value.__name__
        if isinstance(value, property | cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        function = own_function(value, self._module)
        if not (function or inspect.isclass(value) or inspect.isfunction(value)):
            return [value.__func__] if isinstance(value, classmethod | staticmethod) else None
        if not (function or value.__module__ == self._module):
            return f"{value.__module__}.{value.__qualname__}"
        if id(value) in self._seen:
            return value.__qualname__
        self._seen.add(id(value))
        if function:
            closure = [cell.cell_contents for cell in function.__closure__ or ()]
            defaults = [function.__defaults__, function.__kwdefaults__]
            return [definitions_at(function.__code__), defaults, closure]
        # Python and pydantic keep their own books under names that end as they begin.
        members = {
            name: member
            for name, member in vars(value).items()
            if inspect.isfunction(member) or not (name[0] == name[-1] == "_" or name == "_abc_impl")
        }
        fields = vars(value).get("__pydantic_fields__", {})
        knobs = {name: (field.default, field.metadata) for name, field in fields.items()}
        return [value.__qualname__, value.__bases__, members, knobs]
