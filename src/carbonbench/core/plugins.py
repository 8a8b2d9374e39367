"""Loading what a user names as `file.py:Name` or `module:Name`, with the hash of its source."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.files import user_path
from carbonbench.core.hashing import digest
from carbonbench.core.plugin_sources import is_users, local_sources
from carbonbench.core.source_hash import code_hash


@dataclass(frozen=True)
class Plugin:
    value: Any
    sources: dict[str, bytes]  # by module name
    code: str  # the hash of the sources, which enters the key

    def recorded(self) -> dict[str, str]:
        """The user's files, as `Plan.plugins` holds them."""
        return {
            f"{self.code}/{module}.py": importlib.util.decode_source(source)
            for module, source in self.sources.items()
            if not is_built_in(module)
        }


def is_built_in(module: str) -> bool:
    return module.startswith("carbonbench.")


def load_plugin(reference: str, what: str, base: type | None = None) -> Plugin:
    """A subclass of `base`, or without one any function. `what` names its kind in messages."""
    where, _, name = reference.rpartition(":")
    module = import_module(where)

    def fits(value: object) -> bool:
        if base is None:
            return inspect.isfunction(value)
        return inspect.isclass(value) and issubclass(value, base) and value is not base

    shape = f"a subclass of carbonbench.{base.__name__}" if base else "a function"
    if (value := getattr(module, name, None)) is None:
        others = [other for other, found in vars(module).items() if fits(found)]
        fix = suggest(name, others) if others else f"Define it, as {shape}."
        raise UserError(f"{where} has no {what} '{name}'.", fix)
    if not fits(value):
        raise UserError(f"{reference} is not a {what}.", f"Make it {shape}.")
    if inspect.isabstract(value):
        missing = listed(sorted(value.__abstractmethods__))
        raise UserError(f"{reference} lacks {missing}.", "Define each in the class.")
    sources = local_sources(module)
    return Plugin(value, sources, code_of(name, sources))


def inspect_plugin(reference: str, what: str, base: type | None = None) -> Plugin:
    with forgetting_modules():
        return load_plugin(reference, what, base)


def code_of(name: str, sources: Mapping[str, bytes]) -> str:
    return digest([name, *map(code_hash, sources.values())])


@contextmanager
def forgetting_modules() -> Iterator[None]:
    """Of the user's, so that the next plug-in can reuse their names."""
    path_before, modules_before = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        for name in list(filter(is_users, set(sys.modules) - modules_before)):
            del sys.modules[name]
        sys.path[:] = path_before


def import_module(where: str) -> ModuleType:
    if is_built_in(where):
        with _importing(where):
            return importlib.import_module(where)
    path = user_path(where).absolute() if where.endswith(".py") else None
    if path and not path.is_file():
        raise UserError(
            f"The file '{where}' does not exist.",
            "Mend the path, which is relative to the working directory.",
        )
    sys.path.insert(0, str(path.parent if path else Path.cwd()))
    importlib.invalidate_caches()
    with _importing(where):
        if not path:
            return importlib.import_module(where)
        # A file called random.py or json.py must not replace the module of that name.
        name = f"{path.stem}_plugin" if path.stem in sys.modules else path.stem
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


@contextmanager
def _importing(where: str) -> Iterator[None]:
    # Python trusts cached bytecode after an edit that keeps a file's size and second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        top_level = [frame for frame in frames if frame.name == "<module>"]
        line = f" at {top_level[0].filename}:{top_level[0].lineno}" if top_level else ""
        raise UserError(
            f"Importing {where} failed{line} with {type(error).__name__}: {error}.",
            "Mend the code or its name, or install what it needs.",
        ) from None
    finally:
        sys.dont_write_bytecode = before
