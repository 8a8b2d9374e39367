"""Loading a class that is named as `file.py:Name` or `module:Name`, with the hash that keys it.

A user's code enters that hash by its source, and CarbonBench's by version numbers.
"""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import filterfalse
from types import ModuleType
from typing import Generic, TypeVar

from carbonbench.core.errors import UserError, listed, suggest
from carbonbench.core.files import user_path
from carbonbench.core.hashing import digest
from carbonbench.core.plugin_sources import is_users, local_modules
from carbonbench.core.reach import reach
from carbonbench.core.source_hash import code_hash

T = TypeVar("T")


@dataclass(frozen=True)
class Plugin(Generic[T]):
    """A user's class, or a built-in one."""

    cls: type[T]
    identity: str  # a built-in's name, or the hash of the source that a user's class reaches
    sources: dict[str, bytes] = field(default_factory=dict)  # the user's modules, whole, by name
    outside: frozenset[str] = frozenset()  # as in `Reach`
    borrows: tuple[type, ...] = ()  # the built-in classes that it uses, other than as bases

    @property
    def code(self) -> str:
        """What enters the key. Versions at 1 do not, so that a new base class outdates nothing."""
        found = versions([self.cls, *self.borrows])
        return digest([self.identity, {name: n for name, n in found.items() if n > 1}])

    def recorded(self) -> dict[str, str]:
        """The user's files, as `Plan.plugins` holds them."""
        return {
            f"{self.code}/{module}.py": importlib.util.decode_source(source)
            for module, source in self.sources.items()
        }


def is_built_in(module: str) -> bool:
    return module.startswith("carbonbench.")


def versions(classes: Iterable[type]) -> dict[str, int]:
    """The `version` that each built-in class among these, or among their bases, gives itself."""
    ours = (base for cls in classes for base in cls.__mro__ if is_built_in(base.__module__))
    return {base.__name__: vars(base)["version"] for base in ours if "version" in vars(base)}


def load_plugin(reference: str, what: str, base: type) -> Plugin:
    """A subclass of `base`. `what` names its kind in messages."""
    where, _, name = reference.rpartition(":")
    module = import_module(where)

    def fits(value: object) -> bool:
        return inspect.isclass(value) and issubclass(value, base) and value is not base

    shape = f"a subclass of carbonbench.{base.__name__}"
    if (cls := getattr(module, name, None)) is None:
        others = [other for other, found in vars(module).items() if fits(found)]
        fix = suggest(name, others) if others else f"Define it, as {shape}."
        raise UserError(f"{where} has no {what} '{name}'.", fix)
    if not fits(cls):
        raise UserError(f"{reference} is not a {what}.", f"Make it {shape}.")
    if inspect.isabstract(cls):
        missing = listed(sorted(cls.__abstractmethods__))
        raise UserError(f"{reference} lacks {missing}.", "Define each in the class.")
    if is_built_in(where):
        return Plugin(cls, name)
    modules = local_modules(module)
    reached = reach(modules, module.__name__, name)
    tops = {used.partition(".")[0] for used in reached.outside} - {"", *sys.modules}
    if reached.moves_path and (lost := sorted(filterfalse(importlib.util.find_spec, tops))):
        raise UserError(
            f"{reference} finds {listed(lost)} only while it runs, so an edit there would rerun "
            "nothing.",
            "Change `sys.path` at the top of the file.",
        )
    identity = "".join([reached.hash, *_other_bases(cls, base, modules)])
    sources = {name: found.source for name, found in modules.items()}
    return Plugin(cls, identity, sources, frozenset(reached.outside))


def _other_bases(cls: type, base: type, local: Container[str]) -> Iterator[str]:
    """The code of plug-ins that it extends from another package, such as a lab's shared one."""
    homes = (parent.__module__ for parent in cls.__mro__ if issubclass(parent, base))
    for home in dict.fromkeys(homes):
        if not (is_built_in(home) or home in local) and home in sys.modules:
            yield from (
                code_hash(part.source) for part in local_modules(sys.modules[home]).values()
            )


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
    folder, _, dotted = where.rpartition("/")  # as in src/lab.methods
    sys.path.insert(0, str(path.parent if path else user_path(folder).absolute()))
    importlib.invalidate_caches()
    with _importing(where):
        if not path:
            return importlib.import_module(dotted)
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
